// The engine's worker: reads a unit, decodes, rearranges, encodes and writes it, all within its kernels' memory.
import { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf } from '../tensor/encoding.js';
import { asFloats, subtensorRoom, wholeBlocks } from '../tensor/load-values.js';
import type { Shuffle } from '../tensor/view.js';
import { serve } from '../threads/serve.js';
import { type Conversion, encodeChunk, globalScaleOf, repackChunk } from './chunk.js';
import { addFindings, type Findings, findingsOf, NO_FINDINGS } from './findings.js';
import { floatBytes, loadUnit, type StoredUnit, shuffled, splitsBlocks } from './load-unit.js';
import { CHUNK_VALUES, rowsPerSlice, sliceOf } from './slices.js';
import { Checksum, checksumOf, type Outputs, store, type Written, xxhashLoading } from './store.js';

interface Writing {
  readonly unit: StoredUnit;
  readonly conversion: Conversion & Outputs;
  /** Where the unit's first value goes, in values from the start of the tensor. */
  readonly start: number;
}

/** A copy keeps the stored bytes, and a repack the codes. Only `encode` rounds the values again. */
export interface RowsTask extends Writing {
  readonly kind: 'copy' | 'repack' | 'encode';
  readonly shuffle?: Shuffle;
}

/** Each column of the unit becomes part of an output row, which has `rowLength` values. */
export interface TransposeTask extends Writing {
  readonly kind: 'transpose';
  readonly rowLength: number;
}

/** Finds the range of a unit's values, and writes nothing. */
interface ScanTask {
  readonly kind: 'scan';
  readonly unit: StoredUnit;
}

export type WritingTask = RowsTask | TransposeTask | ScanTask;

/** For one unit that goes to outputs of several types. */
export interface SeveralTask {
  readonly kind: 'several';
  readonly tasks: readonly WritingTask[];
}

/** Reads back what a unit wrote. */
export interface ChecksumTask {
  readonly kind: 'checksum';
  readonly written: readonly Written[];
}

export interface FinishedUnit {
  readonly checksum: bigint;
  readonly findings: Findings;
  /** That under which it was encoded. */
  readonly globalScale?: number;
}

export type EngineResult = FinishedUnit | readonly FinishedUnit[] | bigint;

/** A cache line of f32: fewer columns at a time would fetch each line of a transposed matrix again. */
const FEWEST_TRANSPOSED_ROWS = 16;

const kernels = new Kernels();

/** Gives the findings `before` with those of these rows added. */
function writeSlice(
  { kind, unit, conversion, start, shuffle }: RowsTask,
  checksum: Checksum,
  before: Findings,
): Findings {
  const { dtype, rows, columns } = unit;
  const values = rows * columns;
  const shufflesFloats = splitsBlocks(shuffle, dtype);
  // F64 is not checked, since a large one would look infinite as f32.
  const needsFloats = kind !== 'copy' || (encodingOf(dtype).kind !== 'opaque' && dtype !== 'F64');
  const chunkRows = Math.ceil(CHUNK_VALUES / columns);
  const at = loadUnit(kernels, unit, {
    shuffled: shuffle ? Math.max(byteLength(dtype, values), floatBytes(chunkRows * columns)) : 0,
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    output: kind === 'copy' ? 0 : byteLength(conversion.dtype, wholeBlocks(conversion.dtype, values)),
    room: subtensorRoom(conversion.dtype, values),
  });
  const stored =
    shuffle && !shufflesFloats ? shuffled(kernels, dtype, values, shuffle, at.loaded, at.shuffled) : at.loaded;

  function convertChunk(row: number, rowCount: number): Findings {
    const count = rowCount * columns;
    const source = stored + byteLength(dtype, row * columns);
    const output = at.output + byteLength(conversion.dtype, row * columns);
    const chunk = {
      rows: rowCount,
      columns,
      floats: at.floats,
      output,
      decoded: at.decoded,
      importance: at.importance,
    };
    if (kind === 'repack') return repackChunk(kernels, conversion.dtype, { ...chunk, dtype, stored: source });
    const decoded = asFloats(kernels, dtype, source, count, at.floats);
    if (kind === 'copy') return findingsOf(kernels.scan(decoded, count));
    chunk.floats = shuffle && shufflesFloats ? shuffled(kernels, 'F32', count, shuffle, decoded, at.shuffled) : decoded;
    return encodeChunk(kernels, conversion, chunk);
  }

  let findings = before;
  for (let row = 0; needsFloats && row < rows; row += chunkRows) {
    findings = addFindings(findings, convertChunk(row, Math.min(chunkRows, rows - row)));
  }
  const address = kind === 'copy' ? stored : at.output;
  store(kernels, conversion, { start, values }, { address, room: at.room }, checksum);
  return findings;
}

function writeRows(task: RowsTask): FinishedUnit {
  const { kind, unit, conversion, shuffle } = task;
  const sliceRows = rowsPerSlice(unit, shuffle);
  const checksum = new Checksum();
  let findings = NO_FINDINGS;
  for (let row = 0; row < unit.rows; row += sliceRows) {
    const slice = sliceRows === unit.rows ? unit : sliceOf(unit, row, Math.min(sliceRows, unit.rows - row));
    const start = task.start + row * unit.columns;
    findings = writeSlice({ kind, unit: slice, conversion, start, shuffle }, checksum, findings);
  }
  return { findings, checksum: checksum.digest() };
}

function writeTransposed({ unit, conversion, start, rowLength }: TransposeTask): FinishedUnit {
  const { dtype, rows: columns, columns: rows } = unit;
  const chunkRows = Math.max(FEWEST_TRANSPOSED_ROWS, Math.ceil(CHUNK_VALUES / columns));
  const at = loadUnit(kernels, unit, {
    band: (encodingOf(dtype).loadedAs ?? dtype) === 'F32' ? 0 : floatBytes(rows * columns),
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    output: byteLength(conversion.dtype, chunkRows * columns),
    room: subtensorRoom(conversion.dtype, chunkRows * columns),
  });
  const band = asFloats(kernels, dtype, at.loaded, rows * columns, at.band);

  const checksum = new Checksum();
  let findings = NO_FINDINGS;
  for (let row = 0; row < rows; row += chunkRows) {
    const count = Math.min(chunkRows, rows - row);
    kernels.transpose(band + floatBytes(row), rows, at.floats, columns, count);
    findings = addFindings(findings, encodeChunk(kernels, conversion, { ...at, rows: count, columns }));
    // Whole rows lie together; a band's share of each row lies apart.
    const rowsPerWrite = columns === rowLength ? count : 1;
    for (let done = 0; done < count; done += rowsPerWrite) {
      const span = { start: start + (row + done) * rowLength, values: rowsPerWrite * columns };
      const address = at.output + byteLength(conversion.dtype, done * columns);
      store(kernels, conversion, span, { address, room: at.room }, checksum);
    }
  }
  return { findings, checksum: checksum.digest() };
}

function scanUnit({ unit }: ScanTask): FinishedUnit {
  const { dtype, extent } = unit;
  const at = loadUnit(kernels, unit, { floats: floatBytes(CHUNK_VALUES) });
  let findings = NO_FINDINGS;
  for (let done = 0; done < extent.values; done += CHUNK_VALUES) {
    const count = Math.min(CHUNK_VALUES, extent.values - done);
    const floats = asFloats(kernels, dtype, at.loaded + byteLength(dtype, done), count, at.floats);
    findings = addFindings(findings, findingsOf(kernels.scan(floats, count)));
  }
  return { findings, checksum: 0n };
}

function carryOut(task: WritingTask): FinishedUnit {
  if (task.kind === 'scan') return scanUnit(task);
  const finished = task.kind === 'transpose' ? writeTransposed(task) : writeRows(task);
  const globalScale = globalScaleOf(kernels, task.conversion);
  return globalScale === undefined ? finished : { ...finished, globalScale };
}

export default serve(async (task: WritingTask | SeveralTask | ChecksumTask): Promise<EngineResult> => {
  await xxhashLoading;
  if (task.kind === 'checksum') return checksumOf(task.written);
  return task.kind === 'several' ? task.tasks.map(carryOut) : carryOut(task);
});
