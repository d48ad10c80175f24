// A worker thread: loads the same stretch of two weights, and measures or samples it.

import { mapValues } from '../../engine/chunk.js';
import { Kernels } from '../../kernels/kernels.js';
import { byteLength, encodingOf } from '../../tensor/encoding.js';
import { type Reachable, ValueLoader } from '../../tensor/load-values.js';
import type { ValueMap } from '../../tensor/steps.js';
import type { Values } from '../../tensor/values.js';
import { serve } from '../../threads/serve.js';
import { type Noise, precisionShown, roundingBetween } from './noise.js';
import { Tally, tallyOf } from './tally.js';

// Registers the schemes' encodings and unpackers in this thread.
import '../../quant/index.js';

/** Values in the order in which they are compared. */
export interface Operand extends Values {
  readonly map?: ValueMap;
  readonly constant?: readonly number[];
}

/** `count` values, from `first` on, of operands that hold little else. */
export interface PairedStretch {
  readonly a: Operand;
  readonly b: Operand;
  readonly first: number;
  readonly count: number;
  readonly columns: number;
  /** A tally under this noise, or a sample of the first `width` of every `columns` values. */
  readonly wanted: { readonly noise: Noise } | { readonly width: number };
}

export interface CompareTask extends PairedStretch {
  readonly reachable: readonly Reachable[];
}

export interface Sampled {
  readonly a: Float32Array;
  readonly b: Float32Array;
}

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

function tally(task: CompareTask, noise: Noise): Tally {
  const { decodes } = encodingOf(task.a.dtype);
  const needsBytes = !decodes || (task.a.dtype === 'F64' && task.b.dtype === 'F64');
  const unequalUnits = needsBytes && !haveEqualBytes(task) ? 1 : 0;
  if (!decodes) return { ...new Tally(), unequalUnits };
  const [a, b] = [loadFloats(task.a, task), loadFloats(task.b, task)];
  const rounding = roundingBetween(a.precision, b.precision, noise.arithmetic);
  const floats = { a: a.at, b: b.at, count: task.count };
  return { ...tallyOf(kernels, floats, task.columns, noise, rounding), unequalUnits };
}

function sample(operand: Operand, task: CompareTask, width: number): Float32Array {
  const { count, columns } = task;
  const values = kernels.floats(loadFloats(operand, task).at, count);
  const rows = count / columns;
  const strip = new Float32Array(rows * width);
  for (let row = 0; row < rows; row++) strip.set(values.subarray(row * columns, row * columns + width), row * width);
  return strip;
}

export default serve((task: CompareTask): Tally | Sampled => {
  const { a, b, wanted } = task;
  kernels.reserve({});
  if ('noise' in wanted) return tally(task, wanted.noise);
  return { a: sample(a, task, wanted.width), b: sample(b, task, wanted.width) };
});
