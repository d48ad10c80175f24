// The requantize check: warns of what the chosen types lose beyond one quantization, or refuses them.
import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { droppedWarnings, isRequantized, type TypedTensor, treatmentOf } from '../tensor/draft.js';
import { encodingOf } from '../tensor/encoding.js';
import { repacks, roundsScales } from '../tensor/repack.js';
import { describeTensors } from '../text/phrases.js';
import { schemeOfType } from './index.js';
import { activationScalesOf } from './read.js';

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
  const exact = schemeOfType(dtype)?.exactType?.(view);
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
    message: `From ${change}, ${describeTensors(members)} keep their codes, but a scale or bias may be rounded to ${encodingOf(members[0].dtype).grid?.floatType}. The receipt has each one's error.`,
  }));
}

function activationScaleWarnings(tensors: readonly TypedTensor[]): Warning[] {
  const changed = tensors.filter(({ view, dtype }) => treatmentOf(view, dtype) !== 'copied');
  const names = new Set(changed.flatMap(({ view }) => activationScalesOf(view)));
  const reason = 'scales for activations and the KV cache serve only the published format';
  return droppedWarnings([...names].map((name) => ({ name, reason })));
}

/** Warns of second quantizations, rounded scales and fallbacks, or refuses them. */
export function checkRequantizing(tensors: readonly Chosen[], options: RequantizeOptions): Warning[] {
  return [
    ...requantizeWarnings(tensors, options),
    ...roundingWarnings(tensors),
    ...fallbackWarnings(tensors, options),
    ...activationScaleWarnings(tensors),
  ];
}
