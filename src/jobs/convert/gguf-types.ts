import type { GgufMetadata } from '../../containers/gguf/values.js';
import { encodingOf, rowLength } from '../../encodings/registry.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { isQuantizable } from '../../recipes/eligibility.js';
import { typeThatFits } from '../../recipes/fallback.js';
import { Mix, modelTraits } from '../../recipes/mix.js';
import type { Preset } from '../../recipes/presets.js';
import { describeTensors, type TypedTensor, typed } from './draft.js';
import type { ConversionSettings } from './options.js';

interface Choice extends TypedTensor {
  /** The type that the preset asked for. */
  readonly wanted: string;
}

function fallbackWarnings(choices: readonly Choice[], strict: boolean | undefined): Warning[] {
  const fallen = choices.filter(({ wanted, dtype }) => wanted !== dtype);
  const messages = [...groupBy(fallen, ({ reason }) => reason)].map(
    ([reason, tensors]) => `${describeTensors(tensors)} will be ${tensors[0].dtype}: ${reason}.`,
  );
  if (strict && messages.length > 0) {
    throw new WeightsmithError(
      'type-fallback',
      `${messages.join(' ')} Leave out --strict, or choose a type that fits.`,
    );
  }
  return messages.map((message) => ({ code: 'type-fallback', message }));
}

function requantizeWarnings(choices: readonly Choice[], allowed: boolean | undefined): Warning[] {
  const isQuantized = (dtype: string): boolean => encodingOf(dtype).kind === 'quantized';
  const again = choices.filter(
    ({ view, dtype }) => dtype !== view.dtype && isQuantized(dtype) && isQuantized(view.dtype),
  );
  if (again.length === 0) return [];
  const message = `Quantizing ${describeTensors(again)} a second time adds to their error.`;
  if (!allowed)
    throw new WeightsmithError('requantize', `${message} Start from the float model, or pass --allow-requantize.`);
  return [{ code: 'requantize', message }];
}

/** Gives each tensor the type that llama-quantize would. `tensors` are in loader order. */
export function applyPreset(
  tensors: readonly TypedTensor[],
  metadata: GgufMetadata,
  preset: Preset,
  settings: ConversionSettings,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const mix = new Mix(preset, modelTraits(metadata), tensors);
  const choices = tensors.map((tensor): Choice => {
    if (!isQuantizable(tensor)) return { ...tensor, wanted: tensor.dtype };
    const wanted = mix.next(tensor);
    const columns = rowLength(tensor.shape);
    const dtype = typeThatFits(wanted, columns);
    const misfit = `rows of ${columns} do not fit ${wanted}'s blocks of ${encodingOf(wanted).blockValues}`;
    return { ...typed(tensor, dtype, dtype === wanted ? `type ${preset.name}` : misfit), wanted };
  });
  const warnings = [
    ...requantizeWarnings(choices, settings.allowRequantize),
    ...fallbackWarnings(choices, settings.strict),
  ];
  return { tensors: choices, warnings };
}
