// What a trial does to each tensor: the type that it gets, and the error that this gives it.
import { weightSources } from '../checkpoint/checkpoint.js';
import { importanceOf } from '../formats/gguf/importance.js';
import { unchangedDraft } from '../formats/shared/drafts.js';
import { isQuantizable } from '../recipes/eligibility.js';
import { type JobOptions, withCheckpoint } from '../run/job.js';
import { LARGEST_BLOCK, rowLength } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { servesAsHead } from './prior.js';
import { type Outline, outlineOf } from './prior-groups.js';
import { runTrials } from './trials.js';

export const BACKGROUND_TYPE = 'Q8_0';

export interface Change {
  readonly dtype: string;
  /** On the scale of the candidates' errors. */
  readonly error: number;
}

/**
 * Q4_0 fits every row that Q8_0 fits, and is in the range of bits where damage adds up.
 * A head is tried near the bits that it will get, since at 4 its damage can grow much faster than its error.
 */
function trialTypeOf({ name, shape }: TensorInfo, outline: Outline): string {
  if (!servesAsHead(name, outline)) return 'Q4_0';
  return rowLength(shape) % LARGEST_BLOCK === 0 ? 'Q6_K' : 'Q5_0';
}

/** By name, for each tensor that a trial can change. */
export function changesIn(
  background: string,
  imatrix: string | undefined,
  options: JobOptions,
): Promise<Map<string, Change>> {
  return withCheckpoint(background, options, async (checkpoint, _warnings, inputs) => {
    const matrix = imatrix === undefined ? undefined : await inputs.importanceMatrix(imatrix);
    const { tensors } = unchangedDraft(checkpoint);
    const outline = outlineOf(tensors.map(({ name }) => name));
    const trials = tensors
      .filter((tensor) => tensor.dtype === BACKGROUND_TYPE && isQuantizable(tensor))
      .map((tensor) => {
        const entry = matrix?.entries.get(tensor.name);
        const importance = matrix && entry && importanceOf(tensor, entry, matrix);
        return { name: tensor.name, view: tensor.view, importance, dtypes: [trialTypeOf(tensor, outline)] as const };
      });
    const files = { sources: weightSources(checkpoint), importanceFile: matrix?.source };
    const sums = await runTrials(trials, files, options);
    const errors = sums.map(({ errorSquares: [squares = 0], valueSquares }) => squares / valueSquares || 0);
    return new Map(trials.map(({ name, dtypes: [dtype] }, index) => [name, { dtype, error: errors[index] as number }]));
  });
}
