// What a model in bitsandbytes' 4 bits needs besides its tensors: its part of config.json, and its warnings.
import { type BnbScheme, bnbTypeOf } from '../../encodings/bnb/types.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { pythonFloat } from '../../text/json-document.js';
import { counted, describeTensors, formatBytes } from '../../text/phrases.js';
import { type TypedTensor, tensorBytes } from '../draft.js';
import { isExpert, isMatrix, type Layers, skippedModules } from './linear-layers.js';

const isBnb = ({ dtype }: TypedTensor): boolean => bnbTypeOf(dtype) !== undefined;
const bytesOf = (tensors: readonly TypedTensor[]): number => tensors.reduce((sum, each) => sum + tensorBytes(each), 0);

/** As transformers writes it. */
export function bnbConfig({ book, isNested }: BnbScheme, tensors: readonly TypedTensor[], layers: Layers): object {
  return {
    _load_in_4bit: true,
    _load_in_8bit: false,
    bnb_4bit_compute_dtype: 'float32',
    bnb_4bit_quant_storage: 'uint8',
    bnb_4bit_quant_type: book.toLowerCase(),
    bnb_4bit_use_double_quant: isNested,
    llm_int8_enable_fp32_cpu_offload: false,
    llm_int8_has_fp16_weight: false,
    llm_int8_skip_modules: skippedModules(tensors, isBnb, layers),
    llm_int8_threshold: pythonFloat(6),
    load_in_4bit: true,
    load_in_8bit: false,
    quant_method: 'bitsandbytes',
  };
}

function guessWarning(tensors: readonly TypedTensor[]): Warning {
  const floats = tensors.filter((tensor) => isMatrix(tensor) && !isBnb(tensor));
  const taken = `This architecture has no table, so each matrix named NAME.weight was taken for a linear layer (${counted(tensors.filter(isBnb).length, 'tensor')})`;
  const left = floats.length > 0 ? `: ${describeTensors(floats)} stay floats` : '';
  return {
    code: 'guessed-linear-layers',
    message: `${taken}, unless it is named like an embedding, a head or a router${left}. --recipe makes exceptions.`,
  };
}

function expertWarnings(tensors: readonly TypedTensor[], { architecture, splitExperts }: Layers): Warning[] {
  if (splitExperts) {
    const message = `Transformers 5 fuses the experts of ${architecture?.label}, and cannot load them quantized. They need modelling code with a linear layer for each matrix, as in transformers 4.`;
    return architecture?.splitExpertsAreLinear ? [] : [{ code: 'split-experts', message }];
  }
  const floats = tensors.filter((tensor) => isExpert(tensor) && tensor.shape.length > 1 && !isBnb(tensor));
  if (floats.length === 0) return [];
  const share = Math.round((100 * bytesOf(floats)) / bytesOf(tensors));
  const found = `bitsandbytes quantizes only linear layers, and transformers fuses experts, so ${formatBytes(bytesOf(floats))} of experts stay unquantized: ${share}% of the output.`;
  return [{ code: 'unquantized-experts', message: architecture ? `${found} --split-experts quantizes them.` : found }];
}

export function bnbWarnings(tensors: readonly TypedTensor[], layers: Layers): Warning[] {
  if (!tensors.some(isBnb)) {
    throw new WeightsmithError(
      'unsupported',
      'No tensor here is a linear layer, so bitsandbytes has none to quantize.',
    );
  }
  return [...(layers.architecture ? [] : [guessWarning(tensors)]), ...expertWarnings(tensors, layers)];
}
