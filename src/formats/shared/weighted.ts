// Gives the tensors of a safetensors model their importances, and says what an importance matrix leaves out.

import type { Dialect } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { type Warning, warningIf } from '../../errors.js';
import type { ImportanceMatrix } from '../../recipes/importance.js';
import { type ImportanceLookup, importanceLookup } from '../../recipes/importance-map.js';
import { type TypedTensor, treatmentOf } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { roleOfMatrix } from '../../tensor/roles.js';
import { counted, describeTensors } from '../../text/phrases.js';

/** Whether its values are rounded to new codes, which is what a search chooses. */
function getsNewCodes({ view, dtype }: TypedTensor): boolean {
  return ['quantized', 'requantized'].includes(treatmentOf(view, dtype));
}

/** `uncovered` are the tensors that could use importances and have none. `fate` is that of an expert never used. */
export function gapWarnings(
  { source }: ImportanceMatrix,
  weighable: readonly TypedTensor[],
  uncovered: readonly TypedTensor[],
  fate: string,
): Warning[] {
  const unusedExperts = ({ importance }: TypedTensor): number =>
    importance?.divisors.filter((count) => count <= 0).length ?? 0;
  const partial = weighable.filter((tensor) => unusedExperts(tensor) > 0);
  const slices = partial.reduce((sum, tensor) => sum + unusedExperts(tensor), 0);
  const missing = `${source.name} has nothing for ${describeTensors(uncovered)}, which will be quantized without it.`;
  const unseen = `${source.name} never saw ${counted(slices, 'expert slice')} of ${describeTensors(partial)} in use. ${fate}`;
  const idle = `${source.name} changes nothing: no tensor is encoded in a type that uses importances.`;
  return [
    ...warningIf(uncovered.length > 0, 'imatrix-gap', missing),
    ...warningIf(partial.length > 0, 'imatrix-gap', unseen),
    ...warningIf(weighable.length === 0, 'unused-option', idle),
  ];
}

export interface Weighing {
  readonly matrix: ImportanceMatrix;
  /** Undefined for a model that has no tensor map. */
  readonly lookup: ImportanceLookup | undefined;
}

export function weighingOf(model: Model | undefined, dialect: Dialect, matrix: ImportanceMatrix): Weighing {
  return { matrix, lookup: model && importanceLookup(model, dialect, matrix) };
}

export const hasRefinedSearch = (tensor: TypedTensor): boolean =>
  encodingOf(tensor.dtype).refines !== undefined && getsNewCodes(tensor);

/** For `--refine`, which needs no importances for some types. */
function refined(tensors: readonly TypedTensor[]): readonly TypedTensor[] {
  const needsNone = (tensor: TypedTensor): boolean =>
    hasRefinedSearch(tensor) && encodingOf(tensor.dtype).refines === 'always';
  return tensors.map((tensor) => (needsNone(tensor) ? { ...tensor, isRefined: true } : tensor));
}

/** Marks for the refined search each tensor whose type has one, if it has importances or `refine` is enough. */
export function weighted(
  typedTensors: readonly TypedTensor[],
  weighing: Weighing | undefined,
  refine = false,
): { tensors: readonly TypedTensor[]; warnings: Warning[] } {
  const unweighted = refine ? refined(typedTensors) : typedTensors;
  if (!weighing) {
    const idle = '--refine changes nothing: without --imatrix, it has a search only for NVFP4 and MXFP4.';
    const isIdle = refine && !unweighted.some(({ isRefined }) => isRefined);
    return { tensors: unweighted, warnings: warningIf(isIdle, 'unused-option', idle) };
  }
  const tensors = unweighted.map((tensor) => {
    const importance = hasRefinedSearch(tensor) && weighing.lookup?.(tensor.name);
    return importance ? { ...tensor, importance, isRefined: true } : tensor;
  });
  const weighable = tensors.filter(hasRefinedSearch);
  // A table that is only looked up has no input to measure.
  const uncovered = weighable.filter((tensor) => !tensor.importance && !/embedding/.test(roleOfMatrix(tensor)));
  return { tensors, warnings: gapWarnings(weighing.matrix, weighable, uncovered, 'They get plain rounding.') };
}
