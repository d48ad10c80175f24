// Reads bitsandbytes' models. In int8, SCB has each row's largest magnitude.

import { mapInBatches, readRange } from '../../io/source.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { anyValue } from '../shared/known-keys.js';
import { type Scaled, stackSizes } from '../shared/scaled-layout.js';
import type { Reader, StoredTensors } from '../shared/scheme.js';
import { asConv1d, notDecoded, Subtensors } from '../shared/subtensors.js';

const LARGEST_CODE = 127;

/** Early versions saved the tiles of one kind of GPU, under a number other than 0. */
async function checkRowOrder(subtensors: Subtensors): Promise<void> {
  if (!subtensors.has('weight_format')) return;
  const { source, offset, name } = subtensors.check(subtensors.take('weight_format'), ['U8'], []);
  const [format] = await readRange(source, offset, 1);
  if (format !== 0) throw notDecoded(`${name} is ${format}, and of bitsandbytes int8 only format 0, rows, is decoded`);
}

async function weightOf(subtensors: Subtensors, floatType: string): Promise<Weight> {
  const { rows, columns } = stackSizes(subtensors.codes.shape);
  const codes = subtensors.check(subtensors.codes, ['I8'], [rows, columns]);
  const scales = subtensors.check(subtensors.take('SCB'), ['F32'], [rows]);
  await checkRowOrder(subtensors);
  const packing: Scaled = {
    kind: 'scaled',
    operands: { codes: valuesOfWeight(codes), scales: valuesOfWeight(scales) },
    label: subtensors.label,
    matrices: 1,
    rows,
    columns,
    tile: { rows: 1, columns },
    bits: 8,
    levels: 'INTEGER',
    codeLayout: 'signed',
    factor: 1 / LARGEST_CODE,
  };
  return subtensors.weight('BNB_INT8', floatType, [rows, columns], packing);
}

function int8Weights(stored: StoredTensors, floatType: string): Promise<Weight[]> {
  const all = [...stored.values()].filter(({ name, dtype }) => dtype === 'I8' && /(^|\.)weight$/.test(name));
  return mapInBatches(all, async (codes) => weightOf(new Subtensors(stored, codes.name, codes), floatType));
}

export const reader: Reader = {
  knownKeys: {
    ...anyValue(
      'load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage',
      'bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload llm_int8_has_fp16_weight llm_int8_skip_modules',
      'llm_int8_threshold',
    ),
    bnb_4bit_quant_type: ['fp4', 'nf4'],
  },

  async group(stored, quantization, { floatType, conv1d }) {
    const weights = quantization.flag('load_in_8bit', false)
      ? await int8Weights(stored, floatType)
      : await (await import('./read-4bit.js')).fourBitWeights(stored);
    return { weights: weights.map((weight) => (conv1d?.test(weight.name) ? asConv1d(weight) : weight)) };
  },
};
