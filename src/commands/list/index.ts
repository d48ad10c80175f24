// `list`: what weightsmith can convert, read from its registries.
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { ARCHITECTURES } from '../../models/index.js';
import { REFUSED_FAMILIES } from '../../models/refused.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { sortNaturally } from '../../text/order.js';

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

/** Lists the architectures that convert between the Hugging Face, GGUF and MLX formats. */
export async function list(subject: 'architectures'): Promise<ArchitectureListing> {
  if (subject !== 'architectures') {
    throw new WeightsmithError('usage', `There is no list of "${String(subject)}". Ask for "architectures".`);
  }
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
