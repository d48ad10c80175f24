// The subtensors of a 4-bit weight besides its codes, which can be made only once all its blocks are encoded.

import { encodingOf, type FinishedSubtensor, type Finishing, TORCH_DTYPES, valueCount } from '../../tensor/encoding.js';
import { pythonFloat } from '../../text/json-document.js';
import { type BnbType, CODEBOOKS, dynamicMap, stateSuffix } from './types.js';

/** Double quantization keeps the absmax values, less their mean, in blocks of this many bytes. */
const NESTED_BLOCK = 256;

interface Nested {
  readonly offset: number;
  readonly codes: Uint8Array;
  readonly scales: Float32Array;
}

const f32 = Math.fround;
const STEPS = 65_535;

let codeAtStep: Uint8Array | undefined;

/** On a CPU, bitsandbytes first rounds to one of 65,536 even steps from −1 to 1, and looks that step's code up. */
function nearestCodes(): Uint8Array {
  const map = dynamicMap();
  const midpointAbove = (code: number): number => f32((map[code] as number) + (map[code + 1] ?? Infinity)) / 2;
  let code = 0;
  return Uint8Array.from({ length: STEPS + 1 }, (_, step) => {
    const value = f32(-1 + f32((2 * step) / STEPS));
    while (value > midpointAbove(code)) code++;
    return code;
  });
}

function quantizeBlock(values: Float32Array, offset: number, table: Uint8Array, codes: Uint8Array): number {
  let scale = 0;
  for (let index = 0; index < values.length; index++) {
    scale = Math.max(scale, Math.abs(f32((values[index] as number) - offset)));
  }
  if (scale === 0) return 0;
  const factor = f32(1 / scale);
  for (let index = 0; index < values.length; index++) {
    const share = Math.min(1, Math.max(-1, f32(f32((values[index] as number) - offset) * factor)));
    const step = Math.trunc(f32(f32((f32(share + 1) / 2) * STEPS) + 0.5));
    codes[index] = table[step] as number;
  }
  return scale;
}

/** torch's own mean depends on its threads. This one is summed in order in f64, and is within two ulp of it. */
function nest(absmax: Float32Array): Nested {
  codeAtStep ??= nearestCodes();
  let sum = 0;
  for (let index = 0; index < absmax.length; index++) sum += absmax[index] as number;
  const offset = f32(sum / absmax.length);
  const codes = new Uint8Array(absmax.length);
  const scales = new Float32Array(Math.ceil(absmax.length / NESTED_BLOCK));
  for (let block = 0; block < scales.length; block++) {
    const [start, end] = [block * NESTED_BLOCK, (block + 1) * NESTED_BLOCK];
    scales[block] = quantizeBlock(absmax.subarray(start, end), offset, codeAtStep, codes.subarray(start, end));
  }
  return { offset, codes, scales };
}

/** The most that an f32 above zero takes, printed as a double. */
const OFFSET_WIDTH = 22;
const MAP_ENTRIES = 256;

/** Spaces at the end give it a length that does not depend on the weights. */
function stateText({ codebook, isNested, floatType }: BnbType, shape: readonly number[], offset: number): string {
  const offsetText = pythonFloat(offset).text;
  const plain = [
    `"quant_type": "${codebook.toLowerCase()}"`,
    `"blocksize": ${encodingOf(codebook).blockValues}`,
    `"dtype": "${TORCH_DTYPES.get(floatType)}"`,
    `"shape": [${shape.join(', ')}]`,
  ];
  if (!isNested) return `{${plain.join(', ')}}`;
  const nested = [`"nested_blocksize": ${NESTED_BLOCK}`, '"nested_dtype": "float32"', `"nested_offset": ${offsetText}`];
  return `{${[...plain, ...nested].join(', ')}}${' '.repeat(OFFSET_WIDTH - offsetText.length)}`;
}

/** In the order of bitsandbytes' state dictionary. */
function subtensorsFor(type: BnbType, shape: readonly number[]): FinishedSubtensor[] {
  const values = valueCount(shape);
  const blocks = Math.ceil(values / encodingOf(type.codebook).blockValues);
  const subtensor = (suffix: string, dtype: string, ...sizes: number[]): FinishedSubtensor => ({
    suffix,
    dtype,
    shape: sizes,
  });
  const nested = [
    subtensor('.nested_absmax', 'F32', Math.ceil(blocks / NESTED_BLOCK)),
    subtensor('.nested_quant_map', 'F32', MAP_ENTRIES),
  ];
  return [
    subtensor('', 'U8', Math.ceil(values / 2), 1),
    subtensor('.absmax', type.isNested ? 'U8' : 'F32', blocks),
    subtensor('.quant_map', 'F32', CODEBOOKS[type.codebook].length),
    ...(type.isNested ? nested : []),
    subtensor(stateSuffix(type.codebook), 'U8', stateText(type, shape, 0).length),
  ];
}

/** What each subtensor after the codes holds, given the absmax of every block. */
function contentsFor(type: BnbType, shape: readonly number[], absmax: Float32Array): ArrayBufferView[] {
  const codebook = CODEBOOKS[type.codebook];
  if (!type.isNested) return [absmax, codebook, Buffer.from(stateText(type, shape, 0))];
  const { offset, codes, scales } = nest(absmax);
  return [codes, codebook, scales, dynamicMap(), Buffer.from(stateText(type, shape, offset))];
}

export function bnbFinishing(type: BnbType): Finishing {
  return {
    blocks: type.codebook,
    subtensors: (shape) => subtensorsFor(type, shape),
    finish: (shape, absmax) => contentsFor(type, shape, absmax),
  };
}
