// A worker thread: reads a unit, decodes, rearranges, encodes and writes it, all within its kernels' memory.

import { readExactly } from '../io/descriptor.js';
import { Kernels, type ValueStatistics } from '../kernels/kernels.js';
import type { FinishedUnit } from '../run/journal.js';
import { byteLength, encodingOf } from '../tensor/encoding.js';
import { asFloats, loadSubtensors, subtensorRoom, ValueLoader, wholeBlocks } from '../tensor/load-values.js';
import type { Shuffle } from '../tensor/view.js';
import { serve } from '../threads/serve.js';
import { Checksum } from './checksum.js';
import { CHUNK_VALUES, encodeChunk } from './chunk.js';
import { addFindings, type Findings, findingsOf, NO_FINDINGS } from './findings.js';
import { repackChunk } from './repack-chunk.js';
import type { Conversion, Input, StoredUnit, Task, Trial } from './task.js';
import { store } from './transfer.js';
import { type TrialSums, tryTypes } from './trial.js';
// Registers the schemes' encodings and unpackers in this thread.
import '../quant/index.js';

/** A cache line of f32: fewer columns at a time would fetch each line of a transposed matrix again. */
const FEWEST_TRANSPOSED_ROWS = 16;

const kernels = new Kernels();

const floatBytes = (count: number): number => byteLength('F32', count);

function load({ inputs, extent, reachable, dtype }: StoredUnit, address: number, room: number): void {
  const read = (subtensor: number, target: Uint8Array): void => {
    const input = inputs[subtensor] as Input;
    if ('fetched' in input) target.set(input.fetched);
    else readExactly(input.file, input.offset, target);
  };
  if (extent.packed) new ValueLoader(kernels, reachable).fill({ dtype, extents: [extent] }, 0, extent.values, address);
  else loadSubtensors(kernels, dtype, extent.values, read, address, room);
}

/** Lays out memory for a task, with the `sizes` that its kind needs besides, and loads its values and importances. */
function prepare<Name extends string>(
  task: Task,
  sizes: Readonly<Record<Name, number>>,
): Record<Name | 'loaded' | 'subtensor' | 'importance', number> {
  const values = task.rows * task.columns;
  const at = kernels.reserve<Name | 'loaded' | 'subtensor' | 'importance'>({
    loaded: byteLength(task.dtype, values),
    subtensor: Math.max(subtensorRoom(task.dtype, values), subtensorRoom(task.conversion?.dtype ?? 'F32', values)),
    importance: task.importance?.byteLength ?? 0,
    ...sizes,
  });
  load(task, at.loaded, at.subtensor);
  if (!task.importance) return { ...at, importance: 0 };
  kernels.floats(at.importance, task.importance.length).set(task.importance);
  return at;
}

/** Copies `count` values to `to`, with their pieces in a new order. */
function shuffled(dtype: string, count: number, { width, order }: Shuffle, from: number, to: number): number {
  const source = kernels.bytes(from, byteLength(dtype, count));
  const target = kernels.bytes(to, source.length);
  const pieceBytes = byteLength(dtype, width);
  for (let group = 0; group < source.length; group += order.length * pieceBytes) {
    for (const [place, piece] of order.entries()) {
      const start = group + piece * pieceBytes;
      target.set(source.subarray(start, start + pieceBytes), group + place * pieceBytes);
    }
  }
  return to;
}

function convertRows(task: Task, conversion: Conversion, checksum: Checksum): Findings {
  const { dtype, rows, columns } = task;
  const { shuffle } = conversion;
  // Whole blocks are moved as they are. Smaller pieces lie within a row, and are moved once decoded.
  const shufflesFloats = shuffle !== undefined && shuffle.width % encodingOf(dtype).blockValues !== 0;
  const isCopy = conversion.dtype === dtype && !conversion.map && !shufflesFloats;
  // F64 is not checked, since a large one would look infinite as f32.
  const needsFloats = !isCopy || (encodingOf(dtype).decodes && dtype !== 'F64');
  const chunkRows = Math.ceil(CHUNK_VALUES / columns);
  const at = prepare(task, {
    shuffled: shuffle ? Math.max(byteLength(dtype, rows * columns), floatBytes(chunkRows * columns)) : 0,
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    output: isCopy ? 0 : byteLength(conversion.dtype, wholeBlocks(conversion.dtype, rows * columns)),
  });
  const stored =
    shuffle && !shufflesFloats ? shuffled(dtype, rows * columns, shuffle, at.loaded, at.shuffled) : at.loaded;

  let findings = NO_FINDINGS;
  for (let row = 0; needsFloats && row < rows; row += chunkRows) {
    const rowCount = Math.min(chunkRows, rows - row);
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
    if (conversion.repacks) {
      findings = addFindings(findings, repackChunk(kernels, conversion.dtype, { ...chunk, dtype, stored: source }));
      continue;
    }
    const decoded = asFloats(kernels, dtype, source, count, at.floats);
    chunk.floats = shufflesFloats ? shuffled('F32', count, shuffle, decoded, at.shuffled) : decoded;
    const found = isCopy ? findingsOf(kernels.scan(chunk.floats, count)) : encodeChunk(kernels, conversion, chunk);
    findings = addFindings(findings, found);
  }
  const span = { start: conversion.start, values: rows * columns };
  store(kernels, conversion, span, { address: isCopy ? stored : at.output, room: at.subtensor }, checksum);
  return findings;
}

function convertTransposed(task: Task, conversion: Conversion, rowLength: number, checksum: Checksum): Findings {
  const { rows: columns, columns: rows } = task;
  const chunkRows = Math.max(FEWEST_TRANSPOSED_ROWS, Math.ceil(CHUNK_VALUES / columns));
  const at = prepare(task, {
    band: (encodingOf(task.dtype).loadedAs ?? task.dtype) === 'F32' ? 0 : floatBytes(rows * columns),
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    output: byteLength(conversion.dtype, chunkRows * columns),
  });
  const band = asFloats(kernels, task.dtype, at.loaded, rows * columns, at.band);

  let findings = NO_FINDINGS;
  for (let row = 0; row < rows; row += chunkRows) {
    const count = Math.min(chunkRows, rows - row);
    kernels.transpose(band + floatBytes(row), rows, at.floats, columns, count);
    findings = addFindings(findings, encodeChunk(kernels, conversion, { ...at, rows: count, columns }));
    // Whole rows lie together; a band's share of each row lies apart.
    const rowsPerWrite = columns === rowLength ? count : 1;
    for (let done = 0; done < count; done += rowsPerWrite) {
      const span = { start: conversion.start + (row + done) * rowLength, values: rowsPerWrite * columns };
      const address = at.output + byteLength(conversion.dtype, done * columns);
      store(kernels, conversion, span, { address, room: at.subtensor }, checksum);
    }
  }
  return findings;
}

function measure(task: Task): ValueStatistics {
  const count = task.rows * task.columns;
  const at = prepare(task, { floats: floatBytes(count) });
  return kernels.measure(asFloats(kernels, task.dtype, at.loaded, count, at.floats), count);
}

function runTrial(task: Task, { dtypes, shuffle, takenColumns }: Trial): TrialSums {
  const { dtype, rows, columns } = task;
  const count = rows * columns;
  const at = prepare(task, { floats: floatBytes(count), arranged: floatBytes(rows * (takenColumns ?? columns)) });
  const stored = asFloats(kernels, dtype, at.loaded, count, at.floats);
  if (takenColumns === undefined) {
    const floats = shuffle ? shuffled('F32', count, shuffle, stored, at.arranged) : stored;
    return tryTypes(kernels, { floats, rows, columns, importance: at.importance }, dtypes);
  }
  for (let taken = 0; taken < takenColumns; taken++) {
    const column = Math.floor((taken * columns) / takenColumns);
    kernels.transpose(stored + floatBytes(column), columns, at.arranged + floatBytes(taken * rows), rows, 1);
  }
  const transposed = { floats: at.arranged, rows: takenColumns, columns: rows, importance: at.importance };
  return tryTypes(kernels, transposed, dtypes);
}

export default serve((task: Task): FinishedUnit | ValueStatistics | TrialSums => {
  const { conversion, trial } = task;
  if (trial) return runTrial(task, trial);
  if (!conversion) return measure(task);
  const rowLength = conversion.transposedRowLength;
  const checksum = new Checksum();
  const findings =
    rowLength === undefined
      ? convertRows(task, conversion, checksum)
      : convertTransposed(task, conversion, rowLength, checksum);
  return { findings, checksum: checksum.digest() };
});
