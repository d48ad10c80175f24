// Steps on a draft or a plan that every output format takes.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint } from '../../checkpoint/model.js';
import type { Warning } from '../../errors.js';
import type { Plan, PlannedFile } from '../../plan/plan.js';
import { type Draft, kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf, packedType } from '../../tensor/encoding.js';
import { sourceNames, viewOf } from '../../tensor/view.js';

/** A checkpoint's tensors as they are. */
export function unchangedDraft({ weights }: Checkpoint): Draft {
  const tensors = [...weights.values()].map((weight) => kept({ name: weight.name, view: viewOf(weight) }));
  return { tensors, dropped: [], warnings: [] };
}

/** A runtime computes in the float type of the matrices, or of their scales. A few F16 ones among others do not count. */
export function outgrownF16Warnings(source: Checkpoint, files: readonly PlannedFile[]): Warning[] {
  const architecture = architectureOfCheckpoint(source);
  if (!architecture?.text.overflows?.includes('F16')) return [];
  const weights = files.flatMap(({ tensors }) => tensors).map((tensor) => tensor.subtensor?.weight ?? tensor);
  const matrices = weights.filter(({ shape }) => shape.length > 1);
  const halves = matrices.filter(({ dtype }) => (encodingOf(dtype).floatType ?? dtype) === 'F16');
  if (2 * halves.length <= matrices.length) return [];
  const found = `The activations of ${architecture.label} pass the largest F16, so in that type they overflow, and it may give NaN or nonsense`;
  return [{ code: 'f16-activations', message: `${found}. Use bf16 or f32.` }];
}

const isQuantized = (dtype: string | undefined): boolean => !!dtype && encodingOf(dtype).kind === 'quantized';

/**
 * An adapter or a map hands the planners some of `base`'s quantized weights as floats. This finds them in the plan, and
 * gives them as what they are, so that the requantize check sees them.
 */
export function decodedEarly(plan: Plan, base: Checkpoint): TypedTensor[] {
  return plan.files
    .flatMap(({ tensors }) => tensors)
    .filter(
      ({ subtensor, view }) => (!subtensor || (subtensor.encoded && subtensor.index === 0)) && !isQuantized(view.dtype),
    )
    .filter(({ view }) => sourceNames(view).some((name) => isQuantized(base.weights.get(name)?.dtype)))
    .map((tensor) => {
      const { name, dtype } = tensor.subtensor?.weight ?? tensor;
      return typed({ name, view: { ...tensor.view, dtype: packedType('DECODED', tensor.view.dtype) } }, dtype, '');
    });
}
