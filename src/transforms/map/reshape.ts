// The steps that work on one tensor's values: transpose, split and cast.

import { encodingOf } from '../../tensor/encoding.js';
import { applyStep, rounded, type Shaped } from '../../tensor/rearrange.js';
import { formatShape, groupDigits } from '../../text/phrases.js';
import type { MapStep } from './parse.js';
import type { Template } from './patterns.js';
import { MAX_PIECES } from './schema.js';
import { axisOf, derived, describe, type MappedTensor, type Matched, renamed } from './tensor.js';

export function transposed(tensor: MappedTensor, step: MapStep<'transpose'>): MappedTensor {
  const rank = tensor.view.shape.length;
  const written = step.written.axes;
  if (!written && rank !== 2) {
    throw step.fault(`${describe(tensor)} is not a matrix. Narrow the pattern, or list its axes under axes.`);
  }
  const axes = (written ?? [1, 0]).map((axis) => axisOf(axis, rank, tensor, step, 'axes'));
  if (axes.length !== rank || new Set(axes).size !== rank) {
    throw step.fault(`${formatShape(axes)} does not name each axis of ${describe(tensor)} once.`, 'axes');
  }
  return derived([tensor], applyStep([tensor.view], { kind: 'permute', axes })[0] as Shaped, step);
}

function pieceSizes(tensor: MappedTensor, axis: number, count: number, step: MapStep<'split'>): readonly number[] {
  const { sizes } = step.written;
  const length = tensor.view.shape[axis] as number;
  const found = `axis ${axis} of ${describe(tensor)} has length ${length}`;
  if (sizes) {
    const total = sizes.reduce((sum, size) => sum + size, 0);
    if (total === length) return sizes;
    throw step.fault(`${found}, but the sizes add up to ${total}.`, 'sizes');
  }
  if (count > MAX_PIECES) throw step.fault(`${found}, and the limit is ${groupDigits(MAX_PIECES)} pieces.`);
  if (length % count !== 0) throw step.fault(`${found}, which does not divide into ${count} equal pieces. Give sizes.`);
  return Array.from({ length: count }, () => length / count);
}

export function split({ tensor, captures }: Matched, step: MapStep<'split'>): MappedTensor[] {
  const { names, written } = step;
  const axis = axisOf(written.axis ?? 0, tensor.view.shape.length, tensor, step);
  // With nothing to say how many pieces there are, this undoes a stack.
  const unstacks = names.length === 1 && !written.sizes && !written.parts;
  const count = unstacks ? (tensor.view.shape[axis] as number) : (written.parts ?? names.length);
  const sizes = pieceSizes(tensor, axis, count, step);
  const pieces = applyStep([tensor.view], unstacks ? { kind: 'unstack', axis } : { kind: 'split', axis, sizes });
  return pieces.map((view, number) => {
    const name = ((names[number] ?? names[0]) as Template).fill(captures, number);
    return renamed(derived([tensor], view, step), name, step);
  });
}

/** Integers stay as they are. */
export function cast(tensor: MappedTensor, step: MapStep<'cast'>): MappedTensor {
  const { name, view } = tensor;
  const dtype = step.written.to.toUpperCase();
  if (dtype === view.dtype || encodingOf(view.dtype).kind === 'opaque') return tensor;
  const overflow = `${step.place('to')}: tensor ${name} has a value beyond ${dtype}. Cast it to a wider type.`;
  return derived([tensor], rounded(view, dtype, overflow), step);
}
