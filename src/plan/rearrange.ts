// Makes views from views: an architecture's steps, and the slicing and stacking of experts.
import { valueCount } from '../encodings/registry.js';
import { WeightsmithError } from '../errors.js';
import { type Interleaving, interleavedOrder, type Step } from '../models/steps.js';
import { type Run, sourceNames, subrun, type View } from './view.js';

function checkUnmoved(view: View): void {
  if (view.shuffle || view.transposed || view.runs.length > 1) throw new Error('A view can be rearranged only once.');
}

/** The values of a stored tensor from `start` on, as many as fill `shape`. */
export function sliceOf(view: View, start: number, shape: readonly number[]): View {
  if (view.shuffle || view.transposed) throw new Error('A rearranged view cannot be sliced.');
  // A stored tensor is one run, or one of equal length for each expert.
  const runValues = valueCount(view.shape) / view.runs.length;
  const run = view.runs[Math.floor(start / runValues)];
  return { ...view, shape, runs: run ? [subrun(run, view.dtype, start % runValues, valueCount(shape))] : [] };
}

/** The views' runs end to end. Neighbours in one stored tensor are joined, so that they are read together. */
function joinedRuns(views: readonly View[]): Run[] {
  const joined: Run[] = [];
  for (const { dtype, runs } of views) {
    for (const run of runs) {
      const last = joined.at(-1);
      const continues = last?.tensor === run.tensor && subrun(last, dtype, last.values, 0).offset === run.offset;
      if (continues) joined[joined.length - 1] = { ...last, values: last.values + run.values };
      else joined.push(run);
    }
  }
  return joined;
}

/** Views of one shape, along a new first axis. */
export function stackOf(views: readonly View[]): View {
  const first = views[0] as View;
  const odd = views.find(({ dtype }) => dtype !== first.dtype);
  if (odd) {
    const found = `Tensor ${sourceNames(odd).join()} is ${odd.dtype}, but ${sourceNames(first).join()} is ${first.dtype}`;
    const remedy = 'First convert the model to a safetensors folder with --type f32 or bf16.';
    throw new WeightsmithError('unsupported', `${found}, and a layer's experts are stacked in one type. ${remedy}`);
  }
  return { dtype: first.dtype, shape: [views.length, ...first.shape], runs: joinedRuns(views) };
}

function shuffled(view: View, width: number, interleaving: Interleaving): View {
  checkUnmoved(view);
  return { ...view, shuffle: { width, order: interleavedOrder(interleaving) } };
}

/** All the heads together are too large to shuffle within a unit, so each becomes a run. */
function withRowHeadsMoved(view: View, size: number, interleaving: Interleaving): View {
  const headValues = size * valueCount(view.shape.slice(1));
  const order = interleavedOrder(interleaving);
  const before = valueCount(view.shape) - order.length * headValues;
  const heads = order.map((head) => sliceOf(view, before + head * headValues, [headValues]));
  return { ...view, runs: joinedRuns(before > 0 ? [sliceOf(view, 0, [before]), ...heads] : heads) };
}

function applyStep(view: View, step: Step): View {
  switch (step.kind) {
    case 'transpose':
      checkUnmoved(view);
      return { ...view, shape: view.shape.toReversed(), transposed: true };
    case 'interleave':
      return shuffled(view, valueCount(view.shape.slice(1)), step);
    case 'interleave-column-heads':
      return shuffled(view, step.size, step);
    case 'interleave-row-heads':
      return withRowHeadsMoved(view, step.size, step);
    case 'drop-axis':
      return { ...view, shape: view.shape.toSpliced(step.axis, 1) };
    case 'add-axis':
      return { ...view, shape: view.shape.toSpliced(step.axis, 0, 1) };
    case 'map':
      if (view.map) throw new Error('A view can be mapped only once.');
      return { ...view, map: step.map };
  }
}

export function applySteps(view: View, steps: readonly Step[]): View {
  return steps.reduce(applyStep, view);
}
