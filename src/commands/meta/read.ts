import { requireGguf } from '../../checkpoint/checkpoint.js';
import { briefValue, jsonValue, typeName } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { requireKey } from '../../formats/gguf/metadata-changes.js';
import { checkJobOptions, type JobOptions, openSource, withJob } from '../../run/job.js';

export interface MetadataEntry {
  readonly key: string;
  /** Such as `uint32`, `string` or `float32[]`. */
  readonly type: string;
  readonly value: unknown;
}

export interface MetadataListing {
  readonly entries: readonly MetadataEntry[];
  readonly warnings: readonly Warning[];
}

export const ONLY_GGUF_HAS_METADATA = 'Only GGUF metadata can be read and edited here.';

/** Reads these keys of a GGUF in full, or with none given, all of them with long arrays as `{ elementType, length }`. */
export async function getMetadata(
  source: string,
  keys: readonly string[] = [],
  options: JobOptions = {},
): Promise<MetadataListing> {
  checkJobOptions(options);
  return withJob(options, async (job) => {
    const checkpoint = await openSource(job, source, { takesUnknownTypes: true });
    if (!Array.isArray(keys) || keys.some((key) => typeof key !== 'string')) {
      throw new WeightsmithError('usage', "The keys must be a list, such as ['general.name'].");
    }
    const { metadata } = requireGguf(checkpoint, ONLY_GGUF_HAS_METADATA);
    const entries = (keys.length > 0 ? keys : [...metadata.keys()]).map((key) => {
      const value = requireKey(metadata, key);
      return { key, type: typeName(value), value: keys.length > 0 ? jsonValue(value) : briefValue(value) };
    });
    return { entries, warnings: job.warnings.all };
  });
}
