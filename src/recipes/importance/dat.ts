// llama-imatrix's older format. Numbers are 32-bit, and a text is its length and then its bytes.
//
//   entry count | for each: name, calls, value count, f32 values | optionally: chunk count, dataset
import { MAX_TENSORS, tooManyTensors } from '../../containers/stored-tensor.js';
import { readRange, type Source } from '../../io/source.js';
import { badMatrix, type ImportanceEntry, type ImportanceMatrix } from './matrix.js';

const MAX_TEXT_BYTES = 4096;
const SMALLEST_ENTRY_BYTES = 16;

export async function readDatMatrix(source: Source): Promise<ImportanceMatrix> {
  let position = 0;

  function skip(length: number): number {
    if (length < 0 || position + length > source.size)
      throw badMatrix(source, 'it is cut short, or is another kind of file');
    position += length;
    return position - length;
  }
  const take = async (length: number): Promise<Buffer> =>
    Buffer.from((await readRange(source, skip(length), length)).buffer);
  const integer = async (): Promise<number> => (await take(4)).readInt32LE();

  async function text(): Promise<string> {
    const length = await integer();
    if (length > MAX_TEXT_BYTES) throw badMatrix(source, 'it is neither a GGUF nor a .dat file');
    return (await take(length)).toString();
  }

  const entries = new Map<string, ImportanceEntry>();
  const count = await integer();
  // A count that the file cannot hold means another kind of file, which the first entries will show.
  if (count > MAX_TENSORS && count * SMALLEST_ENTRY_BYTES <= source.size) throw tooManyTensors(source.location);
  for (let left = count; left > 0; left--) {
    const name = await text();
    const calls = await integer();
    const values = await integer();
    if (values < 1) throw badMatrix(source, `its entry for ${name} has no values`);
    entries.set(name, { offset: skip(4 * values), values, counts: [Math.max(calls, 1)] });
  }
  const chunks = position < source.size ? await integer() : 0;
  const dataset = position < source.size ? await text() : '';
  return { source, entries, chunks, dataset: dataset || undefined };
}
