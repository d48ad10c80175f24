// The engine's worker: reads a unit, decodes, rearranges, encodes and writes it, all within its kernels' memory.
import { Kernels } from '../kernels/kernels.js';
import { byteLength, encodingOf } from '../tensor/encoding.js';
import { asFloats, subtensorRoom, wholeBlocks } from '../tensor/load-values.js';
import type { Shuffle } from '../tensor/view.js';
import { serve } from '../threads/serve.js';
import { type Conversion, encodeChunk, globalScaleOf, prepareChunk, repackChunk } from './chunk.js';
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

/** What a task has come to so far. */
interface Tally {
  readonly task: RowsTask;
  readonly checksum: Checksum;
  findings: Findings;
}

/** The tasks are of one kind and one unit, whose `slice` begins `skipped` values in. It is read and decoded once. */
function writeSlice(tallies: readonly [Tally, ...Tally[]], slice: StoredUnit, skipped: number): void {
  const { kind, shuffle } = tallies[0].task;
  const { dtype, rows, columns } = slice;
  const values = rows * columns;
  const shufflesFloats = splitsBlocks(shuffle, dtype);
  // F64 is not checked, since a large one would look infinite as f32.
  const needsFloats = kind !== 'copy' || (encodingOf(dtype).kind !== 'opaque' && dtype !== 'F64');
  const chunkRows = Math.ceil(CHUNK_VALUES / columns);
  const at = loadUnit(kernels, slice, {
    shuffled: shuffle ? Math.max(byteLength(dtype, values), floatBytes(chunkRows * columns)) : 0,
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    room: Math.max(...tallies.map(({ task }) => subtensorRoom(task.conversion.dtype, values))),
  });
  const stored =
    shuffle && !shufflesFloats ? shuffled(kernels, dtype, values, shuffle, at.loaded, at.shuffled) : at.loaded;
  const outputs = tallies.map(({ task: { conversion } }) =>
    kind === 'copy' ? stored : kernels.borrow(byteLength(conversion.dtype, wholeBlocks(conversion.dtype, values))),
  );

  function floatsOf(source: number, count: number): number {
    const decoded = asFloats(kernels, dtype, source, count, at.floats);
    return shuffle && shufflesFloats ? shuffled(kernels, 'F32', count, shuffle, decoded, at.shuffled) : decoded;
  }

  function convertChunk(row: number, rowCount: number): void {
    const source = stored + byteLength(dtype, row * columns);
    const count = rowCount * columns;
    const floats = kind === 'repack' ? at.floats : floatsOf(source, count);
    const range = kind === 'repack' ? undefined : prepareChunk(kernels, tallies[0].task.conversion, floats, count);
    for (const [index, tally] of tallies.entries()) {
      const { conversion, unit } = tally.task;
      const output = (outputs[index] as number) + byteLength(conversion.dtype, row * columns);
      const importance = unit.importance ? at.importance : 0;
      const chunk = { rows: rowCount, columns, floats, output, decoded: at.decoded, importance };
      let found: Findings;
      if (!range) found = repackChunk(kernels, conversion.dtype, { ...chunk, dtype, stored: source });
      else found = kind === 'copy' ? findingsOf(range) : encodeChunk(kernels, conversion, chunk, range);
      tally.findings = addFindings(tally.findings, found);
    }
  }

  for (let row = 0; needsFloats && row < rows; row += chunkRows) convertChunk(row, Math.min(chunkRows, rows - row));
  for (const [index, { task, checksum }] of tallies.entries()) {
    const place = { address: outputs[index] as number, room: at.room };
    store(kernels, task.conversion, { start: task.start + skipped, values }, place, checksum);
  }
}

function writeRows(tasks: readonly [RowsTask, ...RowsTask[]]): FinishedUnit[] {
  const { unit, shuffle } = tasks.find((task) => task.unit.importance) ?? tasks[0];
  const sliceRows = rowsPerSlice(unit, shuffle);
  const tallies = tasks.map((task) => ({ task, checksum: new Checksum(), findings: NO_FINDINGS })) as [Tally];
  for (let row = 0; row < unit.rows; row += sliceRows) {
    const slice = sliceRows === unit.rows ? unit : sliceOf(unit, row, Math.min(sliceRows, unit.rows - row));
    writeSlice(tallies, slice, row * unit.columns);
  }
  return tallies.map(({ findings, checksum }) => ({ findings, checksum: checksum.digest() }));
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
    const range = prepareChunk(kernels, conversion, at.floats, count * columns);
    findings = addFindings(findings, encodeChunk(kernels, conversion, { ...at, rows: count, columns }, range));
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
  const finished = task.kind === 'transpose' ? writeTransposed(task) : (writeRows([task])[0] as FinishedUnit);
  const globalScale = globalScaleOf(kernels, task.conversion);
  return globalScale === undefined ? finished : { ...finished, globalScale };
}

/** The tasks have one view, and so one map. */
const canShareValues = (task: WritingTask): task is RowsTask => task.kind === 'encode';

function carryOutAll({ tasks }: SeveralTask): FinishedUnit[] {
  const [first, ...others] = tasks.filter(canShareValues);
  const shared = first ? writeRows([first, ...others]) : [];
  return tasks.map((task) => (canShareValues(task) ? (shared.shift() as FinishedUnit) : carryOut(task)));
}

export default serve(async (task: WritingTask | SeveralTask | ChecksumTask): Promise<EngineResult> => {
  await xxhashLoading;
  if (task.kind === 'checksum') return checksumOf(task.written);
  return task.kind === 'several' ? carryOutAll(task) : carryOut(task);
});
