import { weightSources } from '../../checkpoint/checkpoint.js';
import { runTrials } from '../../engine/trials.js';
import { isQuantizable } from '../../recipes/eligibility.js';
import { unchangedDraft } from '../draft.js';
import { importanceOf } from '../gguf/importance.js';
import { type JobOptions, withCheckpoint } from '../job.js';

export const BACKGROUND_TYPE = 'Q8_0';
/** It fits every row that Q8_0 fits, and is in the range of bits where damage adds up. */
export const PROBE_TYPE = 'Q4_0';

/** By name, the error that a trial gives each tensor that it can change, on the scale of the candidates' errors. */
export function probeErrors(
  background: string,
  imatrix: string | undefined,
  options: JobOptions,
): Promise<Map<string, number>> {
  return withCheckpoint(background, options, async (checkpoint, _warnings, inputs) => {
    const matrix = imatrix === undefined ? undefined : await inputs.importanceMatrix(imatrix);
    const trials = unchangedDraft(checkpoint)
      .tensors.filter((tensor) => tensor.dtype === BACKGROUND_TYPE && isQuantizable(tensor))
      .map((tensor) => {
        const entry = matrix?.entries.get(tensor.name);
        const importance = matrix && entry && importanceOf(tensor, entry, matrix);
        return { name: tensor.name, view: tensor.view, importance, dtypes: [PROBE_TYPE] };
      });
    const files = { sources: weightSources(checkpoint), importanceFile: matrix?.source };
    const sums = await runTrials(trials, files, options);
    const errors = sums.map(({ errorSquares: [squares = 0], valueSquares }) =>
      valueSquares > 0 ? squares / valueSquares : 0,
    );
    return new Map(trials.map(({ name }, index) => [name, errors[index] as number]));
  });
}
