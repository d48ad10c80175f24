import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { describeTensors } from '../text/phrases.js';
import { isRequantized, type TypedTensor } from './draft.js';

export interface Consent {
  readonly strict?: boolean;
  readonly allowRequantize?: boolean;
}

/** `misfit` is set where the type is a fallback, and says why. */
export type Chosen = TypedTensor & { readonly misfit?: string };

function fallbackWarnings(tensors: readonly Chosen[], { strict }: Consent): Warning[] {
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

function requantizeWarnings(tensors: readonly TypedTensor[], { allowRequantize }: Consent): Warning[] {
  const again = tensors.filter(isRequantized);
  if (again.length === 0) return [];
  const message = `Quantizing ${describeTensors(again)} a second time adds to their error.`;
  if (!allowRequantize)
    throw new WeightsmithError('requantize', `${message} Start from the float model, or pass --allow-requantize.`);
  return [{ code: 'requantize', message }];
}

/** Warns of second quantizations and of fallbacks, or refuses them. */
export function consentWarnings(tensors: readonly Chosen[], consent: Consent): Warning[] {
  return [...requantizeWarnings(tensors, consent), ...fallbackWarnings(tensors, consent)];
}
