// `inspect`: describes a checkpoint from its headers, and on request from its values.

import { type Checkpoint, type Dialect, locationOf, originOf, weightSources } from '../../checkpoint/checkpoint.js';
import { isAdapter } from '../../checkpoint/training-state.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { refuseUnknownTypes } from '../../checkpoint/unknown-types.js';
import { nonFiniteCount, nonFiniteWarning } from '../../engine/findings.js';
import { isRefusal, throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { isGgufAdapter } from '../../formats/gguf/adapter.js';
import { examinerOf } from '../../formats/index.js';
import type { ProjectorDescription } from '../../formats/shared/examine.js';
import type { ValueStatistics } from '../../kernels/kernels.js';
import { quantTypeOf } from '../../quant/index.js';
import { recipeText } from '../../recipes/rules.js';
import { describeQuant, openRelease, type Quant, usualQuant } from '../../release/record.js';
import { checkJobOptions, type Job, openLocated, withJob } from '../../run/job.js';
import { type Summary, summarize } from '../../run/summary.js';
import { encodingOf, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { listSome } from '../../text/phrases.js';
import type { AdapterDescription } from '../../transforms/lora/describe.js';
import { INSPECT_OPTIONS, type InspectOptions } from './options.js';

/** `min`, `max`, `mean` and `std` are of the finite values, and null if there are none. The others are counts. */
interface TensorStats {
  readonly min: number | null;
  readonly max: number | null;
  readonly mean: number | null;
  readonly std: number | null;
  readonly zeros: number;
  readonly nan: number;
  readonly infinite: number;
}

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
  /** Set for a projector's GGUF. */
  readonly projector?: ProjectorDescription;
  /** Set for an adapter: a GGUF LoRA, or PEFT's or mlx-lm's weights with their config. */
  readonly adapter?: AdapterDescription;
  /** The container's metadata. A long GGUF array is given as `{ elementType, length }`. */
  readonly metadata: Readonly<Record<string, unknown>>;
  readonly files: readonly {
    readonly name: string;
    readonly bytes: number;
    readonly tensors: readonly InspectedTensor[];
  }[];
  /** With `recipe`: an anchored `pattern=type` line for each tensor. */
  readonly recipe?: string;
  /** Set for the folder of a release: all its quants. All else then tells of the usual one among them. */
  readonly quants?: readonly Quant[];
  readonly warnings: readonly Warning[];
}

function statsOf(statistics: ValueStatistics, count: number): TensorStats {
  const { min, max, sum, sumOfSquares, zeros, nan, infinite } = statistics;
  const finite = count - nonFiniteCount(statistics);
  if (finite === 0) return { min: null, max: null, mean: null, std: null, zeros, nan, infinite };
  const mean = sum / finite;
  const std = Math.sqrt(Math.max(0, sumOfSquares / finite - mean * mean));
  return { min, max, mean, std, zeros, nan, infinite };
}

async function readStats(checkpoint: Checkpoint, { options, warnings }: Job): Promise<Map<string, TensorStats>> {
  const weights = [...checkpoint.weights.values()];
  const unread = new Set(weights.map(({ dtype }) => dtype).filter((dtype) => !encodingOf(dtype).decodes));
  if (unread.size > 0)
    warnings.add([{ code: 'not-measured', message: `Tensors of type ${listSome([...unread], 20)} are not measured.` }]);

  // Loaded only on demand, to keep the worker machinery out of a plain inspection's start-up.
  const { measureWeights } = await import('../shared/statistics.js');
  const readable = weights.filter(({ dtype }) => !unread.has(dtype));
  const measured = await measureWeights(readable, weightSources(checkpoint), options);
  const stats = new Map<string, TensorStats>();
  for (const { name, shape } of weights) {
    const statistics = measured.get(name);
    if (!statistics) continue;
    stats.set(name, statsOf(statistics, valueCount(shape)));
    if (nonFiniteCount(statistics) > 0) warnings.add([nonFiniteWarning(name, statistics)]);
    if (shape.length > 1 && statistics.zeros === valueCount(shape))
      warnings.add([{ code: 'all-zero', message: `Tensor ${name} is all zeros.` }]);
  }
  return stats;
}

function recoverRecipe(checkpoint: Checkpoint): string {
  const isNameless = (dtype: string): boolean =>
    encodingOf(dtype).kind === 'quantized' && !quantTypeOf(dtype)?.typeName;
  refuseUnknownTypes(checkpoint);
  const nameless = [...checkpoint.weights.values()].find(({ dtype }) => isNameless(dtype))?.dtype;
  const sign = quantizationSign(checkpoint) ?? nameless;
  const message = `${locationOf(checkpoint)} is quantized (${sign}) in a way that no recipe can name.`;
  if (sign) throw new WeightsmithError('unsupported', message);
  return recipeText([...checkpoint.weights.values()].filter(({ dtype }) => encodingOf(dtype).kind !== 'opaque'));
}

async function adapterIn(checkpoint: Checkpoint, { warnings }: Job): Promise<Pick<Inspection, 'adapter'>> {
  if (!(checkpoint.dialect === 'gguf' ? isGgufAdapter(checkpoint) : isAdapter(checkpoint))) return {};
  const { describeAdapter } = await import('../../transforms/lora/describe.js');
  try {
    const adapter = await describeAdapter(checkpoint);
    return adapter ? { adapter } : {};
  } catch (error) {
    if (!isRefusal(error)) throw error;
    warnings.add([{ code: error.code, message: error.message }]);
    return {};
  }
}

interface Inspected {
  readonly checkpoint: Checkpoint;
  /** Set where it is one of a release's. */
  readonly quants?: readonly Quant[];
}

export async function describeCheckpoint(
  { checkpoint, quants }: Inspected,
  job: Job<InspectOptions>,
): Promise<Inspection> {
  const { options, warnings } = job;
  const weights = [...checkpoint.weights.values()];
  const description = (await examinerOf(checkpoint)).describe(checkpoint);
  const { architecture, projector, metadata, problems, weightPrefix = '' } = description;
  warnings.add(problems);
  const stats = options.stats ? await readStats(checkpoint, job) : undefined;
  const storedNames = checkpoint.wrapping?.storedNames;
  const weightOf = new Map(
    weights.map(({ name, subtensors }) => [subtensors?.[0]?.name ?? storedNames?.get(name), name]),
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
    ...(projector && { projector }),
    ...(await adapterIn(checkpoint, job)),
    metadata,
    ...summarize(weights, files),
    files,
    recipe: options.recipe ? recoverRecipe(checkpoint) : undefined,
    warnings: warnings.all,
    ...(quants && { quants }),
  };
}

/** The folder of a release stands for its usual quant. */
export async function openInspected(job: Job, source: string): Promise<Inspected> {
  throwIfAborted(job.options.signal);
  const location = await job.inputs.location(source);
  const { quants } = (await openRelease(location)) ?? {};
  const file = quants ? usualQuant(quants)?.files[0]?.name : location.file;
  const checkpoint = await openLocated(job, { ...location, file }, { takesUnknownTypes: true });
  return { checkpoint, quants: quants?.map(describeQuant) };
}

/**
 * Describes a checkpoint from its headers.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function inspect(source: string, options: InspectOptions = {}): Promise<Inspection> {
  checkJobOptions(options, INSPECT_OPTIONS);
  return withJob(options, async (job) => describeCheckpoint(await openInspected(job, source), job));
}
