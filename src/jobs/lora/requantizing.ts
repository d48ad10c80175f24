// Merging decodes a quantized weight. Only the plan tells what becomes of it.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { packedType } from '../../encodings/packed-types.js';
import { encodingOf } from '../../encodings/registry.js';
import type { Warning } from '../../errors.js';
import type { Plan } from '../../plan/plan.js';
import { sourceNames } from '../../plan/view.js';
import { describeTensors } from '../../text/phrases.js';
import { type Consent, consentWarnings } from '../consent.js';
import { typed } from '../draft.js';

const isQuantized = (dtype: string | undefined): boolean => !!dtype && encodingOf(dtype).kind === 'quantized';

/** The planners take the merged values of GGUF's and MLX's quantized weights for floats, so they ask for no consent. */
export function decodingWarnings(plan: Plan, base: Checkpoint, consent: Consent): Warning[] {
  const decoded = plan.files
    .flatMap(({ tensors }) => tensors)
    .filter(({ part, view }) => (!part || (part.encoded && part.index === 0)) && !isQuantized(view.dtype))
    .filter(({ view }) => sourceNames(view).some((name) => isQuantized(base.weights.get(name)?.dtype)))
    .map((tensor) => {
      const { name, dtype } = tensor.part?.weight ?? tensor;
      return typed({ name, view: { ...tensor.view, dtype: packedType('DECODED', tensor.view.dtype) } }, dtype, '');
    });
  const floats = decoded.filter(({ dtype }) => !isQuantized(dtype));
  const types = [...new Set(floats.map(({ dtype }) => dtype))].join(' and ');
  const message = `Merging decodes ${describeTensors(floats)}, which will be ${types}. To quantize them again, pass --type and --allow-requantize.`;
  return [...consentWarnings(decoded, consent), ...(floats.length > 0 ? [{ code: 'dequantized', message }] : [])];
}
