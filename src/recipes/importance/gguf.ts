// llama-imatrix's GGUF format: for each tensor NAME, the F32 tensors NAME.in_sum2 and NAME.counts.
import { readGguf } from '../../containers/gguf/read.js';
import { metadataNumber, plainValue } from '../../containers/gguf/values.js';
import { readRange, type Source } from '../../io/source.js';
import { valueCount } from '../../tensor/encoding.js';
import { badMatrix, type ImportanceEntry, type ImportanceMatrix } from './matrix.js';

const SUMS = '.in_sum2';
/** Far more than any model has experts. */
const MAX_COUNTS = 2 ** 16;

export async function readGgufMatrix(source: Source): Promise<ImportanceMatrix> {
  const { tensors, metadata } = await readGguf(source);
  const byName = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  const entries = new Map<string, ImportanceEntry>();
  for (const sums of tensors.filter(({ name }) => name.endsWith(SUMS))) {
    const name = sums.name.slice(0, -SUMS.length);
    const stored = byName.get(`${name}.counts`);
    const values = valueCount(sums.shape);
    const experts = valueCount(stored?.shape ?? [0]);
    if (sums.dtype !== 'F32' || stored?.dtype !== 'F32' || experts > MAX_COUNTS || values % experts !== 0) {
      throw badMatrix(source, `the sums and counts of ${name} do not go together`);
    }
    const counts = new Float32Array((await readRange(source, stored.offset, stored.bytes)).buffer);
    if (!counts.every(Number.isFinite)) throw badMatrix(source, `the counts of ${name} are not finite`);
    entries.set(name, { offset: sums.offset, values, counts: Array.from(counts, Math.round) });
  }
  const datasets = metadata.get('imatrix.datasets');
  const [dataset] = datasets ? [plainValue(datasets)].flat() : [];
  return {
    source,
    entries,
    dataset: dataset?.toString(),
    chunks: metadataNumber(metadata, 'imatrix.chunk_count') ?? 0,
  };
}
