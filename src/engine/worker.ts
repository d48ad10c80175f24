// A worker thread: reads a unit, decodes, rearranges, encodes and writes it, all within its kernels' memory.
import { Kernels, type ValueStatistics } from '../encodings/kernels.js';
import { byteLength, encodingOf } from '../encodings/registry.js';
import { readExactly, writeExactly } from '../io/descriptor.js';
import type { Shuffle } from '../plan/view.js';
import { serve } from '../threads/serve.js';
import { asFloats, CHUNK_VALUES, encodeChunk } from './chunk.js';
import { addFindings, type Findings, NO_FINDINGS } from './findings.js';
import type { Destination, StoredUnit, Task } from './task.js';

/** A cache line of f32: fewer columns at a time would fetch each line of a transposed matrix again. */
const FEWEST_TRANSPOSED_ROWS = 16;

const kernels = new Kernels();

const storedBytes = ({ dtype, rows, columns }: StoredUnit): number => byteLength(dtype, rows * columns);
const floatBytes = (count: number): number => byteLength('F32', count);

function load(unit: StoredUnit, address: number): void {
  const target = kernels.bytes(address, storedBytes(unit));
  if ('fetched' in unit.input) target.set(unit.input.fetched);
  else readExactly(unit.input.file, unit.input.offset, target);
}

/** Moves whole pieces, which needs no decoding. */
function shuffle(unit: StoredUnit, { width, order }: Shuffle, from: number, to: number): void {
  const source = kernels.bytes(from, storedBytes(unit));
  const target = kernels.bytes(to, storedBytes(unit));
  const pieceBytes = byteLength(unit.dtype, width);
  for (let group = 0; group < source.length; group += order.length * pieceBytes) {
    for (const [place, piece] of order.entries()) {
      const start = group + piece * pieceBytes;
      target.set(source.subarray(start, start + pieceBytes), group + place * pieceBytes);
    }
  }
}

/** Gives their address, or 0 if the task has none. */
function loadImportance({ importance }: Task, address: number): number {
  if (!importance) return 0;
  kernels.floats(address, importance.length).set(importance);
  return address;
}

function convertRows(unit: Task, destination: Destination): Findings {
  const { rows, columns } = unit;
  const isCopy = destination.dtype === unit.dtype && !destination.map;
  // F64 is not checked, since a large one would look infinite as f32.
  const needsFloats = !isCopy || (encodingOf(unit.dtype).decodes && unit.dtype !== 'F64');
  const chunkRows = Math.ceil(CHUNK_VALUES / columns);
  const outputBytes = byteLength(destination.dtype, rows * columns);
  const at = kernels.reserve({
    loaded: storedBytes(unit),
    shuffled: destination.shuffle ? storedBytes(unit) : 0,
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    output: isCopy ? 0 : outputBytes,
    importance: unit.importance?.byteLength ?? 0,
  });
  const importance = loadImportance(unit, at.importance);
  load(unit, at.loaded);
  if (destination.shuffle) shuffle(unit, destination.shuffle, at.loaded, at.shuffled);
  const stored = destination.shuffle ? at.shuffled : at.loaded;

  let findings = NO_FINDINGS;
  for (let row = 0; needsFloats && row < rows; row += chunkRows) {
    const size = { rows: Math.min(chunkRows, rows - row), columns };
    const count = size.rows * columns;
    const floats = asFloats(kernels, unit.dtype, stored + byteLength(unit.dtype, row * columns), count, at.floats);
    const output = at.output + byteLength(destination.dtype, row * columns);
    const found = isCopy
      ? { ...NO_FINDINGS, ...kernels.scan(floats, count) }
      : encodeChunk(kernels, destination, { ...size, floats, output, decoded: at.decoded, importance });
    findings = addFindings(findings, found);
  }
  writeExactly(destination.file, destination.offset, kernels.bytes(isCopy ? stored : at.output, outputBytes));
  return findings;
}

function convertTransposed(unit: Task, destination: Destination, stride: number): Findings {
  const { file, offset, dtype } = destination;
  const { rows: columns, columns: rows } = unit;
  const chunkRows = Math.max(FEWEST_TRANSPOSED_ROWS, Math.ceil(CHUNK_VALUES / columns));
  const rowBytes = byteLength(dtype, columns);
  const at = kernels.reserve({
    loaded: storedBytes(unit),
    band: unit.dtype === 'F32' ? 0 : floatBytes(rows * columns),
    floats: floatBytes(chunkRows * columns),
    decoded: floatBytes(chunkRows * columns),
    output: chunkRows * rowBytes,
    importance: unit.importance?.byteLength ?? 0,
  });
  const importance = loadImportance(unit, at.importance);
  load(unit, at.loaded);
  const band = asFloats(kernels, unit.dtype, at.loaded, rows * columns, at.band);

  let findings = NO_FINDINGS;
  for (let row = 0; row < rows; row += chunkRows) {
    const count = Math.min(chunkRows, rows - row);
    kernels.transpose(band + floatBytes(row), rows, at.floats, columns, count);
    findings = addFindings(findings, encodeChunk(kernels, destination, { ...at, rows: count, columns, importance }));
    // Whole rows lie together; a band's share of each row lies apart.
    const rowsPerWrite = rowBytes === stride ? count : 1;
    for (let done = 0; done < count; done += rowsPerWrite) {
      writeExactly(
        file,
        offset + (row + done) * stride,
        kernels.bytes(at.output + done * rowBytes, rowsPerWrite * rowBytes),
      );
    }
  }
  return findings;
}

function measure(unit: StoredUnit): ValueStatistics {
  const count = unit.rows * unit.columns;
  const at = kernels.reserve({ loaded: storedBytes(unit), floats: floatBytes(count) });
  load(unit, at.loaded);
  return kernels.measure(asFloats(kernels, unit.dtype, at.loaded, count, at.floats), count);
}

export default serve((unit: Task): Findings | ValueStatistics => {
  const { destination } = unit;
  if (!destination) return measure(unit);
  const stride = destination.transposedStride;
  return stride === undefined ? convertRows(unit, destination) : convertTransposed(unit, destination, stride);
});
