import { type Checkpoint, type Dialect, locationOf, originOf } from '../../checkpoint/checkpoint.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { examinerOf } from '../../formats/index.js';
import { quantTypeOf } from '../../quant/index.js';
import { recipeText } from '../../recipes/rules.js';
import { checkJobOptions, type WarningLog, withCheckpoint } from '../../run/job.js';
import { type Summary, summarize } from '../../run/summary.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { INSPECT_OPTIONS, type InspectOptions } from './options.js';
import type { TensorStats } from './stats.js';

export interface InspectedTensor extends StoredTensor {
  /** With `stats`, for each weight whose type can be decoded; of several subtensors, the first has them. */
  readonly stats?: TensorStats;
}

export interface Inspection extends Summary {
  readonly source: string;
  readonly dialect: Dialect;
  readonly container: 'safetensors' | 'gguf' | 'pytorch' | 'flash-moe';
  /** As the config or the GGUF declares it. */
  readonly architecture: string | null;
  /** The container's metadata. A long GGUF array is given as `{ elementType, length }`. */
  readonly metadata: Readonly<Record<string, unknown>>;
  readonly files: readonly {
    readonly name: string;
    readonly bytes: number;
    readonly tensors: readonly InspectedTensor[];
  }[];
  /** With `recipe`: an anchored `pattern=type` line for each tensor. */
  readonly recipe?: string;
  readonly warnings: readonly Warning[];
}

function recoverRecipe(checkpoint: Checkpoint): string {
  const isNameless = (dtype: string): boolean =>
    encodingOf(dtype).kind === 'quantized' && !quantTypeOf(dtype)?.typeName;
  const nameless = [...checkpoint.weights.values()].find(({ dtype }) => isNameless(dtype))?.dtype;
  const sign = quantizationSign(checkpoint) ?? nameless;
  const message = `${locationOf(checkpoint)} is quantized (${sign}) in a way that no recipe can name.`;
  if (sign) throw new WeightsmithError('unsupported', message);
  return recipeText([...checkpoint.weights.values()].filter(({ dtype }) => encodingOf(dtype).kind !== 'opaque'));
}

export async function describeCheckpoint(
  checkpoint: Checkpoint,
  options: InspectOptions,
  warnings: WarningLog,
): Promise<Inspection> {
  const { architecture, metadata, problems, weightPrefix = '' } = (await examinerOf(checkpoint)).describe(checkpoint);
  warnings.add(problems);
  // Loaded only on demand, to keep the worker machinery out of a plain inspection's start-up.
  const stats = options.stats ? await (await import('./stats.js')).readStats(checkpoint, options, warnings) : undefined;
  const storedNames = checkpoint.wrapping?.storedNames;
  const weightOf = new Map(
    [...checkpoint.weights.values()].map(({ name, subtensors }) => [
      subtensors?.[0]?.name ?? storedNames?.get(name),
      name,
    ]),
  );
  const withStats = (tensor: StoredTensor): InspectedTensor => {
    const own = stats?.get(weightOf.get(tensor.name) ?? weightPrefix + tensor.name);
    return own ? { ...tensor, stats: own } : tensor;
  };
  const files = checkpoint.files.map(({ source: { name, size }, tensors }) => ({
    name,
    bytes: size,
    tensors: tensors.map(withStats),
  }));

  return {
    source: originOf(checkpoint),
    dialect: checkpoint.dialect,
    container: checkpoint.container,
    architecture: architecture ?? null,
    metadata,
    ...summarize([...checkpoint.weights.values()], files),
    files,
    recipe: options.recipe ? recoverRecipe(checkpoint) : undefined,
    warnings: warnings.all,
  };
}

/**
 * Describes a checkpoint from its headers.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function inspect(source: string, options: InspectOptions = {}): Promise<Inspection> {
  checkJobOptions(options, INSPECT_OPTIONS);
  return withCheckpoint(source, options, (checkpoint, warnings) => describeCheckpoint(checkpoint, options, warnings));
}
