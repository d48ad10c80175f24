// A head's error goes straight into the logits, in proportion to the size of its weights and of its input.
// That differs twenty-fold between models, so it is estimated for each.

import { valuesOf } from '../run/read-values.js';
import { sourceNames, type View } from '../tensor/view.js';
import { isJsonObject } from '../text/json.js';
import { keyOf } from './cache.js';
import type { MeasuredTensor, SensitivityContext } from './context.js';

/**
 * Stands for the mean square of the last norm's output: the root of the mean of gain⁴. That is gain² where all gains
 * are alike, and more where a few stand out, as their channels tend to have large inputs too.
 */
async function meanSquareAfter(norm: View, { checkpoint, cache, options }: SensitivityContext): Promise<number> {
  const recordName = `last-norm-${keyOf(norm)}`;
  const known = cache.read(recordName);
  if (isJsonObject(known) && typeof known.meanSquare === 'number') return known.meanSquare;

  const weights = sourceNames(norm).flatMap((name) => checkpoint.weights.get(name) ?? []);
  const [stored] = (await valuesOf(weights, options.signal)).values();
  const offset = norm.map === 'add-one' ? 1 : 0;
  const squares = Array.from(stored?.values ?? [], (value) => (value + offset) * (value + offset));
  const meanSquare = Math.sqrt(squares.reduce((sum, square) => sum + square * square, 0) / squares.length);
  cache.write(recordName, { meanSquare });
  return meanSquare;
}

/** The variance that a relative error of 1 in the head would add to a logit. Undefined where it cannot be told. */
export async function logitVarianceOf(head: MeasuredTensor, context: SensitivityContext): Promise<number | undefined> {
  const { space } = context;
  const rowSquares = head.valueSquares / (head.shape[0] ?? 1);
  const norm = space.tensors.map((tensor) => space.inGguf(tensor)).find((each) => each?.name === 'output_norm.weight');
  // Importances are the mean squares of the input, so a weighted sum has them already.
  const inputSquares = head.isWeighted ? 1 : norm && (await meanSquareAfter(norm.view, context));
  const variance = rowSquares * (inputSquares ?? 0);
  return variance > 0 && Number.isFinite(variance) ? variance : undefined;
}
