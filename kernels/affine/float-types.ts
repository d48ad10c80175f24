// The types that scales and biases are stored in.
import { decode_bf16, encode_bf16, roundToBf16 } from '../floats/bf16';
import { decode_f16, encode_f16, roundToF16 } from '../floats/f16';
import { decode_f32 } from '../floats/wide';
import { FLOAT_BYTES, VECTOR_BYTES, zeros } from '../vectors';

/** In the order of FLOAT_TYPES in src/tensor/encoding.ts. */
export enum FloatType {
  F32,
  F16,
  BF16,
}

export function bytesOfFloat(type: FloatType): usize {
  return type === FloatType.F32 ? 4 : 2;
}

export function narrowFloats(type: FloatType, source: usize, destination: usize, count: usize): void {
  if (type === FloatType.BF16) encode_bf16(source, destination, 1, count);
  else if (type === FloatType.F16) encode_f16(source, destination, 1, count);
  else decode_f32(source, destination, count);
}

export function widenFloats(type: FloatType, source: usize, destination: usize, count: usize): void {
  if (type === FloatType.BF16) decode_bf16(source, destination, count);
  else if (type === FloatType.F16) decode_f16(source, destination, count);
  else decode_f32(source, destination, count);
}

/** Rounds f32 to the nearest values of a 16-bit type, and keeps them as f32. It may go on to a multiple of 8. */
export function roundFloats(type: FloatType, source: usize, destination: usize, count: usize): void {
  if (type === FloatType.BF16) roundToBf16(source, destination, count);
  else roundToF16(source, destination, count);
}

/** Whether a quick test shows that a type holds these values already. `count` is a multiple of 16. */
export function needsNoRounding(type: FloatType, values: usize, count: usize): bool {
  if (type !== FloatType.BF16) return type === FloatType.F32;
  let setBits = zeros();
  for (const end = values + count * FLOAT_BYTES; values < end; values += 4 * VECTOR_BYTES) {
    const front = v128.or(v128.load(values, 0), v128.load(values, 16));
    const back = v128.or(v128.load(values, 32), v128.load(values, 48));
    setBits = v128.or(setBits, v128.or(front, back));
  }
  return !v128.any_true(i32x4.shl(setBits, 16));
}

const LANES = memory.data(2 * i32(VECTOR_BYTES), 16);

/** Rounds four f32 to the nearest values of a type. */
export function roundLanes(type: FloatType, values: v128): v128 {
  if (type === FloatType.F32) return values;
  v128.store(LANES, values);
  roundFloats(type, LANES, LANES, 4);
  return v128.load(LANES);
}
