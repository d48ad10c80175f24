// Double quantization: a weight's absmax values, less their mean, in blocks of 256 with one byte each.
import { dynamicMap } from './books.js';

export const NESTED_BLOCK = 256;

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
export function nest(absmax: Float32Array): Nested {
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
