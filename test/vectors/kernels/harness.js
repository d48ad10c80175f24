// Runs kernels on plain arrays, and fails if one changes a byte outside its destination.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { Kernels } from '../../../dist/kernels/kernels.js';
import { byteLength, encodingOf } from '../../../dist/tensor/encoding.js';
import '../../../dist/quant/index.js';

const readVectors = (name) => JSON.parse(fs.readFileSync(new URL(name, import.meta.url), 'utf8'));

/** For each type, its block geometry and libggml's results on the inputs of inputs.js. */
export const EXPECTED = readVectors('expected.json');
/** The same for the types that are only decoded, with some blocks that libggml packed. */
export const DECODER_EXPECTED = readVectors('decoders.json');
/** The results of mlx and numpy on those inputs. */
export const AFFINE_EXPECTED = readVectors('affine.json');

export const kernels = new Kernels();

const GUARD_BYTES = 64;
const GUARD = 0xa5;

export const digest = (bytes) => createHash('sha256').update(bytes).digest('hex').slice(0, 16);

export const bytesOf = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength);

/** libggml's own geometry where it has the type, so that the registry is not taken on trust. */
export function encodedBytes(type, count) {
  if (!(type in EXPECTED)) return byteLength(type, count);
  return (count / EXPECTED[type].blockValues) * EXPECTED[type].blockBytes;
}

/** Calls `kernel(source, destination)` with both addresses `misalignment` bytes off, and gives a copy of its output. */
export function runGuarded(input, outputBytes, misalignment, kernel) {
  const start = GUARD_BYTES + misalignment;
  const sizes = { source: start + input.byteLength + GUARD_BYTES, destination: start + outputBytes + GUARD_BYTES };
  const regions = kernels.reserve(sizes);
  const source = kernels.bytes(regions.source, sizes.source).fill(GUARD);
  const destination = kernels.bytes(regions.destination, sizes.destination).fill(GUARD);
  source.set(bytesOf(input), start);

  kernel(regions.source + start, regions.destination + start);

  const guards = [...destination.subarray(0, start), ...destination.subarray(start + outputBytes)];
  assert.deepEqual(new Set(guards), new Set([GUARD]), 'the kernel wrote outside its destination');
  assert.ok(bytesOf(input).equals(source.subarray(start, -GUARD_BYTES)), 'the kernel changed its source');
  return destination.slice(start, start + outputBytes);
}

export function encode(type, values, { misalignment = 0, rows = 1 } = {}) {
  return runGuarded(values, encodedBytes(type, values.length), misalignment, (source, destination) =>
    kernels.encode(encodingOf(type), source, destination, rows, values.length / rows),
  );
}

/** Rows are as long as `importance`. */
export function encodeWeighted(type, values, importance, { misalignment = 0 } = {}) {
  const columns = importance.length;
  const input = Buffer.concat([bytesOf(values), bytesOf(importance)]);
  return runGuarded(input, encodedBytes(type, values.length), misalignment, (source, destination) =>
    kernels.encode(encodingOf(type), source, destination, values.length / columns, columns, source + values.byteLength),
  );
}

export function decode(type, encoded, count, { misalignment = 0 } = {}) {
  const output = runGuarded(encoded, 4 * count, misalignment, (source, destination) =>
    kernels.decode(encodingOf(type), source, destination, count),
  );
  return new Float32Array(output.buffer);
}

/** The bytes of floats, with one pattern for all NaN: a computed NaN's sign and payload depend on the processor. */
export function comparableBytes(values) {
  const patterns = new Uint32Array(values.slice().buffer);
  for (let index = 0; index < values.length; index++) {
    if (Number.isNaN(values[index])) patterns[index] = 0x7fc00000;
  }
  return bytesOf(patterns);
}

export function countCast(before, after, { misalignment = 0 } = {}) {
  let counts;
  runGuarded(Buffer.concat([bytesOf(before), bytesOf(after)]), 0, misalignment, (source) => {
    counts = kernels.countCast(source, source + before.byteLength, before.length);
  });
  return counts;
}

/** Names the first block that differs, and the input that it belongs to. */
export function assertSameBlocks(ours, theirs, blockBytes, inputNames) {
  assert.equal(ours.length, theirs.length);
  if (bytesOf(ours).equals(theirs)) return;
  const offset = ours.findIndex((byte, index) => byte !== theirs[index]);
  const block = Math.floor(offset / blockBytes);
  const hex = (bytes) => bytesOf(bytes).toString('hex', block * blockBytes, (block + 1) * blockBytes);
  const input = inputNames[Math.floor((offset / ours.length) * inputNames.length)];
  assert.fail(`Block ${block} (${input}) differs.\n  ours:      ${hex(ours)}\n  reference: ${hex(theirs)}`);
}
