import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { packedType } from '../encodings/packed-types.js';
import { encodingOf } from '../encodings/registry.js';
import type { Plan } from '../plan/plan.js';
import { sourceNames } from '../plan/view.js';
import { type TypedTensor, typed } from './draft.js';

const isQuantized = (dtype: string | undefined): boolean => !!dtype && encodingOf(dtype).kind === 'quantized';

/**
 * An adapter or a map hands the planners some of `base`'s quantized weights as floats. This finds them in the plan, and
 * gives them as what they are, so that quantizing them again needs consent.
 */
export function decodedEarly(plan: Plan, base: Checkpoint): TypedTensor[] {
  return plan.files
    .flatMap(({ tensors }) => tensors)
    .filter(({ part, view }) => (!part || (part.encoded && part.index === 0)) && !isQuantized(view.dtype))
    .filter(({ view }) => sourceNames(view).some((name) => isQuantized(base.weights.get(name)?.dtype)))
    .map((tensor) => {
      const { name, dtype } = tensor.part?.weight ?? tensor;
      return typed({ name, view: { ...tensor.view, dtype: packedType('DECODED', tensor.view.dtype) } }, dtype, '');
    });
}
