import { sniff } from '../../checkpoint/sniff.js';
import { throwIfAborted } from '../../errors.js';
import type { Source } from '../../io/source.js';
import { lfsPointerError } from '../../text/decode.js';
import { readDatMatrix } from './dat.js';
import { readGgufMatrix } from './gguf.js';
import { badMatrix, type ImportanceMatrix } from './matrix.js';

const SCAN_VALUES = 2 ** 20;

/** A bad sum would otherwise spoil its tensor's scales without a trace. */
async function checkSums({ source, entries }: ImportanceMatrix, signal: AbortSignal | undefined): Promise<void> {
  const room = new Float32Array(SCAN_VALUES);
  for (const [name, { offset, values }] of entries) {
    for (let done = 0; done < values; done += SCAN_VALUES) {
      throwIfAborted(signal);
      const sums = room.subarray(0, Math.min(SCAN_VALUES, values - done));
      await source.read(offset + done * sums.BYTES_PER_ELEMENT, new Uint8Array(room.buffer, 0, sums.byteLength));
      for (const sum of sums) {
        if (!(sum >= 0 && sum < Infinity)) throw badMatrix(source, `its entry for ${name} holds ${sum}`);
      }
    }
  }
}

/** Reads either of llama-imatrix's formats, told by content. */
export async function readImportanceMatrix(source: Source, signal?: AbortSignal): Promise<ImportanceMatrix> {
  const kind = await sniff(source);
  if (kind === 'lfs-pointer') throw lfsPointerError([source.location]);
  const matrix = kind === 'gguf' ? await readGgufMatrix(source) : await readDatMatrix(source);
  if (matrix.entries.size === 0) throw badMatrix(source, 'it has no entries');
  await checkSums(matrix, signal);
  return matrix;
}
