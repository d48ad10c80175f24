// Follows one value through the steps between two layouts, to tell which column of one is which of the other.

import { shapesAfter } from './rearrange.js';
import type { Interleaving, Step, TensorStep } from './steps.js';

type Shape = readonly number[];

/** A value, by its tensor's place among those of a layout, and by its index on each axis. */
export interface Position {
  readonly tensor: number;
  readonly index: readonly number[];
}

/** Where index `at` goes, when pieces of `size` indices are interleaved over and over. */
function interleaved(at: number, size: number, { groups, length }: Interleaving): number {
  const piece = Math.floor(at / size) % (groups * length);
  const place = (piece % length) * groups + Math.floor(piece / length);
  return at + (place - piece) * size;
}

function indexAfter(index: readonly number[], shape: Shape, step: TensorStep): readonly number[] | undefined {
  const [row = 0] = index;
  switch (step.kind) {
    case 'transpose':
      return index.toReversed();
    case 'permute':
      return step.axes.map((axis) => index[axis] as number);
    case 'interleave':
      return index.with(0, interleaved(row, 1, step));
    case 'interleave-row-heads': {
      const before = (shape[0] as number) - step.groups * step.length * step.size;
      return row < before ? index : index.with(0, before + interleaved(row - before, step.size, step));
    }
    case 'interleave-column-heads':
      return index.with(-1, interleaved(index.at(-1) as number, step.size, step));
    case 'drop-axis':
      return index.toSpliced(step.axis, 1);
    case 'add-axis':
      return index.toSpliced(step.axis, 0, 0);
    case 'unflatten': {
      const inner = (shape[step.axis] as number) / step.count;
      const at = index[step.axis] as number;
      return index.toSpliced(step.axis, 1, Math.floor(at / inner), at % inner);
    }
    case 'flatten': {
      const [outer = 0, inner = 0] = index.slice(step.axis);
      return index.toSpliced(step.axis, 2, outer * (shape[step.axis + 1] as number) + inner);
    }
    case 'drop-rows':
      if (row < step.at) return index;
      return row < step.at + step.count ? undefined : index.with(0, row - step.count);
    case 'add-rows':
      return row < step.at ? index : index.with(0, row + step.count);
    case 'scale':
    case 'map':
      return index;
  }
}

const sumOf = (sizes: readonly number[]): number => sizes.reduce((sum, size) => sum + size, 0);

function positionAfter({ tensor, index }: Position, shapes: readonly Shape[], step: Step): Position | undefined {
  switch (step.kind) {
    case 'split': {
      const at = index[step.axis] as number;
      const piece = step.sizes.findIndex((_, place) => at < sumOf(step.sizes.slice(0, place + 1)));
      return { tensor: piece, index: index.with(step.axis, at - sumOf(step.sizes.slice(0, piece))) };
    }
    case 'concatenate': {
      const at = sumOf(step.sizes.slice(0, tensor)) + (index[step.axis] as number);
      return { tensor: 0, index: index.with(step.axis, at) };
    }
    case 'unstack':
      return { tensor: index[step.axis] as number, index: index.toSpliced(step.axis, 1) };
    case 'stack':
      return { tensor: 0, index: index.toSpliced(step.axis, 0, tensor) };
    default: {
      const moved = (step.only ?? tensor) === tensor ? indexAfter(index, shapes[tensor] as Shape, step) : index;
      return moved && { tensor, index: moved };
    }
  }
}

/** Gives a function from a value's position before the steps to its position after. A value that is dropped has none. */
export function follower(shapes: readonly Shape[], steps: readonly Step[]): (start: Position) => Position | undefined {
  const stages = steps.map((step, done) => ({ step, before: shapesAfter(shapes, steps.slice(0, done)) }));
  return (start) => {
    let position: Position | undefined = start;
    for (const { step, before } of stages) position &&= positionAfter(position, before, step);
    return position;
  };
}
