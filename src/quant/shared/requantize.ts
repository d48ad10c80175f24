import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { GGML_TYPE_IDS } from '../../containers/gguf/format.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { Plan } from '../../plan/plan.js';
import { droppedWarnings, isRequantized, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { gridOfType } from '../../tensor/grids.js';
import { coincidingType, repacks, roundsScales } from '../../tensor/repack.js';
import { treatmentOf } from '../../tensor/treatment.js';
import { sourceNames } from '../../tensor/view.js';
import { describeTensors } from '../../text/phrases.js';
import { activationScalesOf } from './activation-scales.js';
import { packedType } from './packed-types.js';

export interface RequantizeOptions {
  readonly strict?: boolean;
  readonly allowRequantize?: boolean;
}

/** `misfit` is set where the type is a fallback, and says why. */
export type Chosen = TypedTensor & { readonly misfit?: string };

function fallbackWarnings(tensors: readonly Chosen[], { strict }: RequantizeOptions): Warning[] {
  const fallen = tensors.filter(({ misfit }) => misfit !== undefined);
  const messages = [...groupBy(fallen, ({ misfit }) => misfit ?? '')].map(
    ([misfit, members]) => `${describeTensors(members)} will be ${members[0].dtype}: ${misfit}.`,
  );
  if (strict && messages.length > 0) {
    throw new WeightsmithError(
      'type-fallback',
      `${messages.join(' ')} Leave out --strict, or choose a type that fits.`,
    );
  }
  return messages.map((message) => ({ code: 'type-fallback', message }));
}

function exactAlternative({ view, dtype }: TypedTensor): string {
  const isMlx = encodingOf(dtype).affine !== undefined;
  if (isMlx && encodingOf(view.dtype).affine) return '';
  const exact = isMlx || GGML_TYPE_IDS.has(dtype) ? coincidingType(view, isMlx ? 'mlx' : 'gguf') : undefined;
  return exact === undefined ? '' : ` Without --type, their codes would be kept, as ${exact}.`;
}

function requantizeWarnings(tensors: readonly TypedTensor[], { allowRequantize }: RequantizeOptions): Warning[] {
  const again = tensors.filter(isRequantized);
  if (again.length === 0) return [];
  const message = `Quantizing ${describeTensors(again)} a second time adds to their error.`;
  if (allowRequantize) return [{ code: 'requantize', message }];
  const remedy = `Start from the float model, or pass --allow-requantize.${exactAlternative(again[0] as TypedTensor)}`;
  throw new WeightsmithError('requantize', `${message} ${remedy}`);
}

function roundingWarnings(tensors: readonly TypedTensor[]): Warning[] {
  const rounded = tensors.filter(({ view, dtype }) => repacks(view, dtype) && roundsScales(view, dtype));
  return [...groupBy(rounded, ({ view, dtype }) => `${view.dtype} to ${dtype}`)].map(([change, members]) => ({
    code: 'rounded-scales',
    message: `From ${change}, ${describeTensors(members)} keep their codes, but a scale or bias may be rounded to ${gridOfType(members[0].dtype)?.floatType}. The receipt has each one's error.`,
  }));
}

function activationScaleWarnings(tensors: readonly TypedTensor[]): Warning[] {
  const changed = tensors.filter(({ view, dtype }) => treatmentOf(view, dtype) !== 'copied');
  const names = new Set(changed.flatMap(({ view }) => activationScalesOf(view)));
  const reason = 'scales for activations and the KV cache serve only the published format';
  return droppedWarnings([...names].map((name) => ({ name, reason })));
}

/** Warns of second quantizations, rounded scales and fallbacks, or refuses them. */
export function checkRequantizing(tensors: readonly Chosen[], consent: RequantizeOptions): Warning[] {
  return [
    ...requantizeWarnings(tensors, consent),
    ...roundingWarnings(tensors),
    ...fallbackWarnings(tensors, consent),
    ...activationScaleWarnings(tensors),
  ];
}

const isQuantized = (dtype: string | undefined): boolean => !!dtype && encodingOf(dtype).kind === 'quantized';

/**
 * An adapter or a map hands the planners some of `base`'s quantized weights as floats. This finds them in the plan, and
 * gives them as what they are, so that quantizing them again needs consent.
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
