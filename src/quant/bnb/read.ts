// Reads bitsandbytes' models. A 4-bit weight has a state tensor, whose JSON gives its shape and block sizes.
// In int8, SCB has each row's largest magnitude.
import { z } from 'zod';
import { WeightsmithError } from '../../errors.js';
import { mapInBatches, readRange } from '../../io/source.js';
import { floatTypeNamed, packedType, valueCount } from '../../tensor/encoding.js';
import { packedWeight, valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import { anyValue } from '../shared/known-keys.js';
import { stackSizes } from '../shared/scaled.js';
import type { Reader, StoredTensors } from '../shared/scheme.js';
import { asConv1d, notDecoded, QUANTIZE_AGAIN, Subtensors } from '../shared/subtensors.js';
import { type Bnb4, bnbStem, type CodebookName } from './four-bit.js';

const STATE_NAME = /^(.*)\.quant_state\.bitsandbytes__(fp4|nf4)$/;
const MAX_STATE_BYTES = 4096;
const MAX_BLOCK = 4096;

const blockSize = z.int().min(2).max(MAX_BLOCK).multipleOf(2);
const STATE = z.object({
  blocksize: blockSize,
  dtype: z.enum(['float32', 'float16', 'bfloat16']),
  shape: z.array(z.int().min(1)).min(1),
  nested_blocksize: blockSize.optional(),
  nested_offset: z.number().optional(),
});

type State = z.infer<typeof STATE>;

function damaged({ source }: Weight, found: string): WeightsmithError {
  return new WeightsmithError('bad-quantization', `${source.location}: ${found}. ${QUANTIZE_AGAIN}`);
}

async function readState(tensor: Weight): Promise<State> {
  if (tensor.bytes > MAX_STATE_BYTES) throw damaged(tensor, `${tensor.name} is too long to be a state`);
  const text = Buffer.from(await readRange(tensor.source, tensor.offset, tensor.bytes)).toString();
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    const cause = text.includes('NaN') ? 'has a NaN offset, so every value of its weight is NaN' : 'is not JSON';
    throw damaged(tensor, `${tensor.name} ${cause}`);
  }
  const { data, error } = STATE.safeParse(json);
  if (data) return data;
  throw damaged(tensor, `${tensor.name} has no valid ${error.issues[0]?.path[0]?.toString() ?? 'settings'}`);
}

function fourBitWeight(stored: StoredTensors, stateTensor: Weight, state: State): Weight {
  const [, name = '', type = ''] = STATE_NAME.exec(stateTensor.name) ?? [];
  const codebook = type.toUpperCase() as CodebookName;
  const { shape, blocksize: block, nested_blocksize: nestedBlock, nested_offset: offset = 0 } = state;
  const values = valueCount(shape);
  const blocks = Math.ceil(values / block);

  /** Codes may be stored under any type, as `bnb_4bit_quant_storage` asks, so bytes are counted. */
  function subtensor(suffix: string, bytes: number, dtype?: string): Weight {
    const found = stored.get(name + suffix);
    if (!found) throw damaged(stateTensor, `the quantized weight ${name} lacks ${name}${suffix}`);
    if (found.bytes === bytes && (dtype ?? found.dtype) === found.dtype) return found;
    const has = `${found.name} is ${found.dtype} ${formatShape(found.shape)}`;
    throw damaged(found, `${has}, which does not fit ${formatShape(shape)} in blocks of ${block}`);
  }
  const floats = (suffix: string, count: number): Weight => subtensor(suffix, 4 * count, 'F32');

  const codes = subtensor('', Math.ceil(values / 2));
  const others = {
    absmax: nestedBlock ? subtensor('.absmax', blocks, 'U8') : floats('.absmax', blocks),
    book: floats('.quant_map', 16),
    ...(nestedBlock && {
      nestedScales: floats('.nested_absmax', Math.ceil(blocks / nestedBlock)),
      nestedMap: floats('.nested_quant_map', 256),
    }),
  };
  const operands = Object.fromEntries(Object.entries(others).map(([role, tensor]) => [role, valuesOfWeight(tensor)]));
  const codeBytes = valuesOfWeight({ ...codes, dtype: 'U8', shape: [codes.bytes], strides: undefined });
  const floatType = floatTypeNamed(state.dtype) as string;
  const packing: Bnb4 = {
    kind: 'bnb4',
    operands: { ...operands, codes: codeBytes } as Bnb4['operands'],
    values,
    block,
    floatType,
    nested: nestedBlock ? { block: nestedBlock, offset } : undefined,
  };
  const dtype = packedType(bnbStem(codebook, nestedBlock !== undefined), floatType);
  return packedWeight({ name, dtype, shape }, [codes, ...Object.values(others), stateTensor], packing);
}

const LARGEST_CODE = 127;

/** Early versions saved the tiles of one kind of GPU, under a number other than 0. */
async function checkRowOrder(subtensors: Subtensors): Promise<void> {
  if (!subtensors.has('weight_format')) return;
  const { source, offset, name } = subtensors.check(subtensors.take('weight_format'), ['U8'], []);
  const [format] = await readRange(source, offset, 1);
  if (format !== 0) throw notDecoded(`${name} is ${format}, and of bitsandbytes int8 only format 0, rows, is decoded`);
}

async function int8Weight(subtensors: Subtensors, floatType: string): Promise<Weight> {
  const { rows, columns } = stackSizes(subtensors.codes.shape);
  const codes = subtensors.check(subtensors.codes, ['I8'], [rows, columns]);
  const scales = subtensors.check(subtensors.take('SCB'), ['F32'], [rows]);
  await checkRowOrder(subtensors);
  const layout = { tile: { rows: 1, columns }, bits: 8, levels: 'INTEGER', codeLayout: 'signed' } as const;
  const packing = subtensors.scaled({ codes, scales }, [rows, columns], { ...layout, factor: 1 / LARGEST_CODE });
  return subtensors.weight('BNB_INT8', floatType, [rows, columns], packing);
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
    const all = [...stored.values()];
    const codes = all.filter(({ name, dtype }) => dtype === 'I8' && /(^|\.)weight$/.test(name));
    const states = all.filter(({ name }) => STATE_NAME.test(name));
    const weights = quantization.flag('load_in_8bit', false)
      ? await mapInBatches(codes, async (tensor) => int8Weight(new Subtensors(stored, tensor), floatType))
      : await mapInBatches(states, async (tensor) => fourBitWeight(stored, tensor, await readState(tensor)));
    return { weights: weights.map((weight) => (conv1d?.test(weight.name) ? asConv1d(weight) : weight)) };
  },
};
