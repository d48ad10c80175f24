import { type Checkpoint, type Dialect, originOf } from '../../checkpoint/checkpoint.js';
import { arrayHead, type GgufValue, metadataString, plainValue } from '../../containers/gguf/values.js';
import type { StoredTensor } from '../../containers/stored-tensor.js';
import type { Warning } from '../../errors.js';
import { declaredType } from '../../models/architectures/index.js';
import { Config } from '../../models/config.js';
import { type JobOptions, withCheckpoint } from '../job.js';
import { type Summary, summarize } from '../summary.js';
import { findProblems } from './problems.js';
import type { TensorStats } from './stats.js';

export interface InspectOptions extends JobOptions {
  /** Read every value too, for each tensor's range, mean and count of NaN. Otherwise only headers are read. */
  readonly stats?: boolean;
}

export interface InspectedTensor extends StoredTensor {
  /** With `stats`, for each tensor whose type can be decoded. */
  readonly stats?: TensorStats;
}

export interface Inspection extends Summary {
  readonly source: string;
  readonly dialect: Dialect;
  /** As the config or the GGUF declares it. */
  readonly architecture: string | null;
  /** The container's metadata. A long GGUF array is given as `{ elementType, length }`. */
  readonly metadata: Readonly<Record<string, unknown>>;
  readonly files: readonly {
    readonly name: string;
    readonly bytes: number;
    readonly tensors: readonly InspectedTensor[];
  }[];
  readonly warnings: readonly Warning[];
}

const LONGEST_ARRAY_SHOWN = 128;

/** JSON has no 64-bit integers, so one that a double cannot hold becomes text. */
function withoutBigInts(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutBigInts);
  if (typeof value !== 'bigint') return value;
  return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
}

function shownValue(value: GgufValue): unknown {
  const head = value.type === 'array' ? arrayHead(value.bytes) : undefined;
  return head && head.length > LONGEST_ARRAY_SHOWN ? head : withoutBigInts(plainValue(value));
}

function identity(checkpoint: Checkpoint): Pick<Inspection, 'architecture' | 'metadata'> {
  if (checkpoint.dialect === 'gguf') {
    const metadata = Object.fromEntries([...checkpoint.metadata].map(([key, value]) => [key, shownValue(value)]));
    return { architecture: metadataString(checkpoint.metadata, 'general.architecture') ?? null, metadata };
  }
  const architecture = checkpoint.config instanceof Config ? declaredType(checkpoint.config) : undefined;
  return { architecture: architecture ?? null, metadata: Object.fromEntries(checkpoint.metadata) };
}

/**
 * Describes a checkpoint from its headers.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export function inspect(source: string, options: InspectOptions = {}): Promise<Inspection> {
  return withCheckpoint(source, options, async (checkpoint, warnings) => {
    warnings.add(findProblems(checkpoint));
    // Loaded only on demand, to keep the worker machinery out of a plain inspection's start-up.
    const stats = options.stats
      ? await (await import('./stats.js')).readStats(checkpoint, options, warnings)
      : undefined;
    const files = checkpoint.files.map(({ source: { name, size }, tensors }) => ({
      name,
      bytes: size,
      tensors: tensors.map((tensor) =>
        stats?.has(tensor.name) ? { ...tensor, stats: stats.get(tensor.name) } : tensor,
      ),
    }));
    const { dialect } = checkpoint;
    return {
      source: originOf(checkpoint),
      dialect,
      ...identity(checkpoint),
      ...summarize(files),
      files,
      warnings: warnings.all,
    };
  });
}
