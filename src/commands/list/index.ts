// `list`: what weightsmith can convert, read from its registries.
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { ARCHITECTURES } from '../../models/index.js';
import { REFUSED_FAMILIES } from '../../models/refused.js';
import type { Architecture } from '../../models/shared/architecture.js';
import type { JobOptions } from '../../run/job.js';
import { sortNaturally } from '../../text/order.js';
import type { TypeListing } from './types.js';

interface ListedArchitecture {
  readonly name: string;
  /** The values of `model_type` in config.json, with those of the multimodal models that may hold it. */
  readonly modelTypes: readonly string[];
  /** The values of `general.architecture`. */
  readonly gguf: readonly string[];
  /** Whether it converts to MLX. */
  readonly mlx: boolean;
}

export interface ArchitectureListing {
  readonly architectures: readonly ListedArchitecture[];
  /** Known by name, but not converted. */
  readonly refused: readonly {
    readonly name: string;
    readonly modelTypes: readonly string[];
    readonly reason: string;
  }[];
}

/** The forms of one family, such as those with and without experts, may share a label. */
function listed(name: string, forms: readonly Architecture[]): ListedArchitecture {
  return {
    name,
    modelTypes: [...new Set(forms.flatMap(({ modelTypes, wrappers = [] }) => [...modelTypes, ...wrappers]))],
    gguf: [...new Set(forms.map(({ gguf }) => gguf))],
    mlx: forms.every(({ mlx }) => mlx !== undefined),
  };
}

function listArchitectures(): ArchitectureListing {
  const families = [...groupBy(ARCHITECTURES, ({ label }) => label)].map(([name, forms]) => listed(name, forms));
  return {
    architectures: sortNaturally(families, ({ name }) => name.toLowerCase()),
    refused: REFUSED_FAMILIES.map(({ label, modelTypes, reason }) => ({
      name: label,
      modelTypes: [...modelTypes],
      reason,
    })),
  };
}

interface ListOptions extends JobOptions {
  /** For `types`: the model whose sizes to give. Only its headers are read. */
  readonly source?: string;
}

/** Lists the architectures that convert between the Hugging Face, GGUF and MLX formats. */
export function list(subject: 'architectures'): Promise<ArchitectureListing>;
/** Lists the types that can be written, each with a line on when to choose it. */
export function list(subject: 'types', options?: ListOptions): Promise<TypeListing>;
export async function list(subject: string, options: ListOptions = {}): Promise<ArchitectureListing | TypeListing> {
  if (subject === 'architectures') return listArchitectures();
  if (subject === 'types') return (await import('./types.js')).listTypes(options?.source ?? undefined, options);
  throw new WeightsmithError('usage', `There is no list of "${String(subject)}". Ask for "types" or "architectures".`);
}
