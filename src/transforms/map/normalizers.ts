// A robot policy's statistics, which scale states and actions. Each file is a dictionary keyed STATISTIC.DATASET.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { collectWeights, isHidden, isWeightFileName } from '../../checkpoint/choose-files.js';
import { requireKind } from '../../checkpoint/shards.js';
import { readTorch } from '../../containers/torch/read.js';
import { isRefusal, type Warning } from '../../errors.js';
import { type TensorValues, valuesOf } from '../../run/read-values.js';
import { compareBytewise } from '../../text/order.js';

const NORMALIZER_FILE = /normalizer.*\.pth?$/i;
const ACTION = 'normalizer_action.pth';
const TOKEN_ACTION = 'ar_normalizer_action.pth';

/** Wall-OSS's files, in the order in which they are listed. */
const ROLES = new Map([
  [ACTION, 'scales the continuous actions that the flow head predicts'],
  ['normalizer_propri.pth', "scales the robot's own state before the model reads it"],
  [TOKEN_ACTION, 'scales the actions that are predicted as discrete tokens'],
]);

const RANGE_SEMANTICS = {
  inverse: 'x = min + (y + 1) * delta / 2',
  stored_delta: 'the width of each range: the 99th percentile less the 1st, in raw units',
  stored_min: 'the low end of each range: the 1st percentile, in raw units',
  transform: 'y = 2 * (x - min) / delta - 1, held within -1 and 1',
  zero_delta: 'marks a dimension that does not vary, which a loader must not divide by; zero_ranges lists them',
};

interface Normalizer {
  readonly dataset_count: number;
  readonly datasets: readonly string[];
  readonly file: string;
  /** Whether one set of statistics serves all data. */
  readonly global: boolean;
  readonly per_dimension: boolean;
  /** Whether the statistics have an axis for time. */
  readonly per_horizon: boolean;
  readonly statistic_keys: readonly string[];
  /** Null where the tensors differ in shape. */
  readonly tensor_shape: readonly number[] | null;
}

export interface Normalizers {
  readonly normalizers: readonly Normalizer[];
  readonly normalizer_semantics: Readonly<Record<string, string | boolean>>;
  /** Where `delta` is zero, as places in the flattened tensor. */
  readonly zero_ranges: readonly {
    readonly dataset: string | null;
    readonly dimensions: readonly number[];
    readonly file: string;
  }[];
}

type Statistics = ReadonlyMap<string, TensorValues>;

/** A dataset's name may have dots of its own. */
function splitKey(key: string): { statistic: string; dataset: string | null } {
  const dot = key.indexOf('.');
  return dot < 0 ? { statistic: key, dataset: null } : { statistic: key.slice(0, dot), dataset: key.slice(dot + 1) };
}

const sortedSet = (names: readonly string[]): string[] => [...new Set(names)].sort(compareBytewise);

function describe(file: string, statistics: Statistics): Normalizer {
  const keys = [...statistics.keys()].map(splitKey);
  const datasets = sortedSet(keys.flatMap(({ dataset }) => dataset ?? []));
  const shapes = [...statistics.values()].map(({ shape }) => shape);
  return {
    dataset_count: datasets.length,
    datasets,
    file,
    global: datasets.length === 0,
    per_dimension: shapes.some((shape) => (shape.at(-1) ?? 1) > 1),
    per_horizon: shapes.some((shape) => (shape.at(-2) ?? 1) > 1),
    statistic_keys: sortedSet(keys.map(({ statistic }) => statistic)),
    tensor_shape: new Set(shapes.map(String)).size === 1 ? (shapes[0] ?? null) : null,
  };
}

function zeroRanges(file: string, statistics: Statistics): Normalizers['zero_ranges'] {
  return sortedSet([...statistics.keys()]).flatMap((key) => {
    const { statistic, dataset } = splitKey(key);
    const { values } = statistics.get(key) as TensorValues;
    const dimensions = statistic === 'delta' ? [...values.keys()].filter((place) => values[place] === 0) : [];
    return dimensions.length > 0 ? [{ dataset, dimensions, file }] : [];
  });
}

function areEqual(one: Statistics, other: Statistics): boolean {
  const hasTwin = ([key, { shape, values }]: [string, TensorValues]): boolean => {
    const twin = other.get(key);
    if (twin?.shape.join() !== shape.join()) return false;
    return values.every((value, place) => value === twin.values[place] || Object.is(value, twin.values[place]));
  };
  return one.size === other.size && [...one].every(hasTwin);
}

/** Says only what the files bear out. */
function semanticsOf(
  files: ReadonlyMap<string, Statistics>,
  described: readonly Normalizer[],
): Normalizers['normalizer_semantics'] {
  const [action, tokenAction] = [files.get(ACTION), files.get(TOKEN_ACTION)];
  const holdRanges = described.length > 0 && described.every(({ statistic_keys: keys }) => keys.join() === 'delta,min');
  return {
    ...Object.fromEntries([...ROLES].filter(([file]) => files.has(file))),
    ...(action && tokenAction && { ar_statistics_equal_flow_statistics: areEqual(action, tokenAction) }),
    ...(holdRanges && RANGE_SEMANTICS),
  };
}

/** A named file may lie among strangers, so beside it only the usual names count. */
function normalizerNames({ folder, namedFile }: Checkpoint): string[] {
  const listed = namedFile === undefined ? (folder.names ?? []) : [];
  return [...new Set([...ROLES.keys(), ...listed.filter((name) => NORMALIZER_FILE.test(name) && !isHidden(name))])];
}

/** A file that cannot be read does not stop the audit of the weights. */
export async function readNormalizers(
  checkpoint: Checkpoint,
  signal?: AbortSignal,
): Promise<Normalizers & { warnings: Warning[] }> {
  const files = new Map<string, Statistics>();
  const warnings: Warning[] = [];
  for (const name of normalizerNames(checkpoint)) {
    const source = await checkpoint.folder.open(name);
    if (!source) continue;
    try {
      await requireKind([source], 'pytorch');
      const header = await readTorch(source);
      warnings.push(...header.warnings);
      const weights = collectWeights(checkpoint.folder, [{ source, ...header }]);
      files.set(name, await valuesOf([...weights.values()], signal));
    } catch (error) {
      if (!isRefusal(error)) throw error;
      warnings.push({ code: 'unread-normalizer', message: `The audit does not describe ${name}. ${error.message}` });
    }
  }
  const normalizers = [...files].map(([file, statistics]) => describe(file, statistics));
  const zero_ranges = [...files].flatMap(([file, statistics]) => zeroRanges(file, statistics));
  return { normalizers, normalizer_semantics: semanticsOf(files, normalizers), zero_ranges, warnings };
}

/** A checkpoint's warnings, less the one of passed-over files where those are all normalizers. */
export function withoutNormalizers(checkpoint: Checkpoint): readonly Warning[] {
  const read = new Set([...normalizerNames(checkpoint), ...checkpoint.files.map(({ source }) => source.name)]);
  const isPassedOver = (name: string): boolean =>
    isWeightFileName(name) && !isHidden(name) && !name.endsWith('.json') && !read.has(name);
  const { warnings, folder } = checkpoint;
  return warnings.filter(({ code }) => code !== 'ignored-files' || folder.names?.some(isPassedOver));
}
