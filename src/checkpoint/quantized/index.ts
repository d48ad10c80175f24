// Groups the tensors of a quantized Hugging Face model into weights, by the method that its config names.
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Config, textConfig } from '../../models/config.js';
import type { HfCheckpoint, Weight } from '../checkpoint.js';
import { bitsandbytes } from './bitsandbytes.js';
import type { QuantizationMethod } from './method.js';

/** By `quant_method`. */
const METHODS: ReadonlyMap<string, QuantizationMethod> = new Map<string, QuantizationMethod>(
  Object.entries({ bitsandbytes }),
);

export type Grouped = Pick<HfCheckpoint, 'weights' | 'quantization'> & { readonly warnings: readonly Warning[] };

function inPlaceOfParts(stored: ReadonlyMap<string, Weight>, grouped: readonly Weight[]): Map<string, Weight> {
  const ownerOf = new Map(grouped.flatMap((weight) => (weight.parts ?? []).map(({ name }) => [name, weight])));
  const weights = [...stored.values()].map((tensor) => ownerOf.get(tensor.name) ?? tensor);
  return new Map(weights.map((weight) => [weight.name, weight]));
}

/** A method that is not decoded leaves the tensors as they are, so that they can still be inspected and resharded. */
export async function groupQuantizedWeights(stored: ReadonlyMap<string, Weight>, outer: Config): Promise<Grouped> {
  const config = textConfig(outer);
  if (!config.has('quantization_config')) return { weights: stored, warnings: [] };
  const section = config.section('quantization_config');
  const method = section.text('quant_method', 'an unnamed method').toLowerCase();
  const undecoded = (refusal: string): Grouped => ({
    weights: stored,
    quantization: { method, refusal },
    warnings: [],
  });
  const group = METHODS.get(method);
  if (!group) return undecoded(`its config says ${method}, and only ${[...METHODS.keys()].join(', ')} are decoded`);
  try {
    const { weights, warnings = [] } = await group(stored, section, config);
    return { weights: inPlaceOfParts(stored, weights), quantization: { method }, warnings };
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'unsupported') return undecoded(error.message);
    throw error;
  }
}
