// A worker thread: loads the same stretch of two weights, and measures or samples it.

import { mapValues } from '../../engine/chunk.js';
import { Kernels } from '../../kernels/kernels.js';
import { byteLength, encodingOf } from '../../tensor/encoding.js';
import { ValueLoader } from '../../tensor/load-values.js';
import { serve } from '../../threads/serve.js';
import { precisionShown, roundingBetween } from './compare-rounding.js';
import { tallyFloats } from './compare-spans.js';
import { type CompareTask, emptyTally, type Noise, type Operand, type Sampled, type Tally } from './compare-task.js';
// Registers the schemes' encodings and unpackers in this thread.
import '../../quant/index.js';

const kernels = new Kernels();

function loadFloats(operand: Operand, { first, count, reachable }: CompareTask): { at: number; precision: number } {
  const { dtype, constant, map } = operand;
  const at = constant
    ? kernels.borrow(byteLength('F32', count))
    : new ValueLoader(kernels, reachable).floats(operand, first, count);
  const values = kernels.floats(at, count);
  if (constant) values.set(constant.slice(first, first + count));
  const precision = precisionShown(dtype, values);
  if (map) mapValues(kernels, map, values);
  return { at, precision };
}

function haveEqualBytes({ a, b, first, count, reachable }: CompareTask): boolean {
  const loader = new ValueLoader(kernels, reachable);
  const bytes = byteLength(a.dtype, count);
  return kernels.scoped(() => {
    const [atA, atB] = [loader.stored(a, first, count), loader.stored(b, first, count)];
    return Buffer.compare(kernels.bytes(atA, bytes), kernels.bytes(atB, bytes)) === 0;
  });
}

function tally(task: CompareTask, noise: Noise, columns: number): Tally {
  const { decodes } = encodingOf(task.a.dtype);
  const needsBytes = !decodes || (task.a.dtype === 'F64' && task.b.dtype === 'F64');
  const unequalUnits = needsBytes && !haveEqualBytes(task) ? 1 : 0;
  if (!decodes) return { ...emptyTally(), unequalUnits };
  const [a, b] = [loadFloats(task.a, task), loadFloats(task.b, task)];
  const rounding = roundingBetween(a.precision, b.precision, noise.arithmetic);
  return { ...tallyFloats(kernels, { a: a.at, b: b.at, count: task.count }, columns, noise, rounding), unequalUnits };
}

function sample(operand: Operand, task: CompareTask, columns: number, width: number): Float32Array {
  const values = kernels.floats(loadFloats(operand, task).at, task.count);
  const rows = task.count / columns;
  const strip = new Float32Array(rows * width);
  for (let row = 0; row < rows; row++) strip.set(values.subarray(row * columns, row * columns + width), row * width);
  return strip;
}

export default serve((task: CompareTask): Tally | Sampled => {
  const { request } = task;
  kernels.reserve({});
  if (request.kind === 'tally') return tally(task, request.noise, request.columns);
  const { columns, width } = request;
  return { a: sample(task.a, task, columns, width), b: sample(task.b, task, columns, width) };
});
