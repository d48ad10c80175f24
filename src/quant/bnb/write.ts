// A model in bitsandbytes' 4 bits: which weights are quantized, its section of config.json, and its warnings.

import { type Warning, WeightsmithError } from '../../errors.js';
import { type TypedTensor, tensorBytes } from '../../tensor/draft.js';
import { packedType } from '../../tensor/encoding.js';
import { isLinear, roleOfMatrix } from '../../tensor/roles.js';
import { pythonFloat } from '../../text/json-document.js';
import { formatBytes } from '../../text/phrases.js';
import { guessWarning, isExpert, isMatrix, moduleOf } from '../shared/linear-layers.js';
import type { ModelToWrite, Quantizer } from '../shared/scheme.js';
import { bnbStem, type CodebookName } from './four-bit.js';

const isBnb = ({ dtype }: TypedTensor): boolean => dtype.startsWith('BNB_');

/** Whether transformers quantizes this tensor when it is told nothing else: it takes linear layers, but not the head. */
function isQuantizedByDefault(tensor: TypedTensor, { architecture, splitExperts }: ModelToWrite): boolean {
  if (!isMatrix(tensor)) return false;
  const role = roleOfMatrix(tensor);
  // Transformers 5 fuses the experts of the families that it knows as it loads them, however they are stored.
  if (role === 'expert') return splitExperts || architecture === undefined;
  return isLinear(role) && role !== 'head';
}

/** Transformers reads each entry as a pattern for the start or the end of a name. `$` keeps it from taking others. */
function exactEntries(skipped: ReadonlySet<string>, quantized: readonly string[]): string[] {
  const overreaching = new Set<string>();
  for (const name of quantized) {
    for (let cut = 1; cut < name.length; cut++) {
      for (const piece of [name.slice(0, cut), name.slice(cut)]) if (skipped.has(piece)) overreaching.add(piece);
    }
  }
  return [...skipped].map((name) => (overreaching.has(name) ? `${name}$` : name));
}

/** `llm_int8_skip_modules`: null where transformers' own choice is the same as ours. */
function skippedModules(tensors: readonly TypedTensor[], model: ModelToWrite): string[] | null {
  const { architecture, splitExperts } = model;
  const matrices = tensors.filter(isMatrix);
  const isDefault = matrices.every((tensor) => isBnb(tensor) === isQuantizedByDefault(tensor, model));
  const floats = matrices.filter((tensor) => !isBnb(tensor));
  const hasRouters = splitExperts && floats.some((tensor) => roleOfMatrix(tensor) === 'router');
  // Left to itself, transformers spares a model's last layer, which in an encoder need not be all of its head.
  if (model.endsInHead && isDefault && !hasRouters) return null;
  const names = new Set(tensors.map(({ name }) => name));
  // A bias without a weight belongs to a head that shares the embedding.
  const tied = tensors.filter((tensor) => tensor.name.endsWith('.bias') && !names.has(`${moduleOf(tensor)}.weight`));
  const listed = [...floats.filter((tensor) => !architecture || splitExperts || !isExpert(tensor)), ...tied];
  const heads = matrices.some((tensor) => moduleOf(tensor) === 'lm_head') ? [] : ['lm_head'];
  return exactEntries(new Set([...listed.map(moduleOf), ...heads]), matrices.filter(isBnb).map(moduleOf));
}

const bytesOf = (tensors: readonly TypedTensor[]): number => tensors.reduce((sum, each) => sum + tensorBytes(each), 0);

/** As transformers writes it. */
function bnbConfig(codebook: CodebookName, tensors: readonly TypedTensor[], model: ModelToWrite): object {
  return {
    _load_in_4bit: true,
    _load_in_8bit: false,
    bnb_4bit_compute_dtype: 'float32',
    bnb_4bit_quant_storage: 'uint8',
    bnb_4bit_quant_type: codebook.toLowerCase(),
    bnb_4bit_use_double_quant: model.doubleQuant,
    llm_int8_enable_fp32_cpu_offload: false,
    llm_int8_has_fp16_weight: false,
    llm_int8_skip_modules: skippedModules(tensors, model),
    llm_int8_threshold: pythonFloat(6),
    load_in_4bit: true,
    load_in_8bit: false,
    quant_method: 'bitsandbytes',
  };
}

function expertWarnings(tensors: readonly TypedTensor[], { architecture, splitExperts }: ModelToWrite): Warning[] {
  if (splitExperts) {
    const message = `Transformers 5 fuses the experts of ${architecture?.label}, and cannot load them quantized. They need modelling code with a linear layer for each matrix, as in transformers 4.`;
    return tensors.some(({ role }) => role === 'linear-expert') ? [] : [{ code: 'split-experts', message }];
  }
  const floats = tensors.filter((tensor) => isExpert(tensor) && tensor.shape.length > 1 && !isBnb(tensor));
  if (floats.length === 0) return [];
  const share = Math.round((100 * bytesOf(floats)) / bytesOf(tensors));
  const found = `bitsandbytes quantizes only linear layers, and transformers fuses experts, so ${formatBytes(bytesOf(floats))} of experts stay unquantized: ${share}% of the output.`;
  return [{ code: 'unquantized-experts', message: architecture ? `${found} --split-experts quantizes them.` : found }];
}

function bnbWarnings(tensors: readonly TypedTensor[], model: ModelToWrite): Warning[] {
  const nothingTaken = 'No tensor here is a linear layer, so bitsandbytes has none to quantize.';
  if (!tensors.some(isBnb)) throw new WeightsmithError('unsupported', nothingTaken);
  return [
    ...(model.architecture ? [] : [guessWarning(tensors, 'an embedding, a head or a router')]),
    ...expertWarnings(tensors, model),
  ];
}

export function bnbQuantizer(codebook: CodebookName, model: ModelToWrite): Quantizer {
  return {
    takes: (tensor) => isQuantizedByDefault(tensor, model),
    allows: (tensor) => isQuantizedByDefault(tensor, model),
    dtypeFor: (floatType) => packedType(bnbStem(codebook, model.doubleQuant), floatType),
    config: (tensors) => bnbConfig(codebook, tensors, model),
    warnings: (tensors) => bnbWarnings(tensors, model),
  };
}
