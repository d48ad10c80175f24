// Moves between sixteen floats and sixteen one-byte codes.

export const CODES_PER_VECTOR: usize = 16;

function lowBytesOfPair(front: v128, back: v128): v128 {
  const mask = i32x4.splat(0xff);
  return i16x8.narrow_i32x4_u(v128.and(front, mask), v128.and(back, mask));
}

/** The low byte of each of sixteen lanes, as a C cast from int to a byte gives. */
export function lowBytes(first: v128, second: v128, third: v128, fourth: v128): v128 {
  return i8x16.narrow_i16x8_u(lowBytesOfPair(first, second), lowBytesOfPair(third, fourth));
}

export function scaleFront(codes: v128, scale: v128): v128 {
  return f32x4.mul(f32x4.convert_i32x4_s(i32x4.extend_low_i16x8_s(codes)), scale);
}

export function scaleBack(codes: v128, scale: v128): v128 {
  return f32x4.mul(f32x4.convert_i32x4_s(i32x4.extend_high_i16x8_s(codes)), scale);
}

/** Writes scale × code for sixteen signed codes. */
export function storeScaled(destination: usize, codes: v128, scale: v128): void {
  const front = i16x8.extend_low_i8x16_s(codes);
  const back = i16x8.extend_high_i8x16_s(codes);
  v128.store(destination, scaleFront(front, scale), 0);
  v128.store(destination, scaleBack(front, scale), 16);
  v128.store(destination, scaleFront(back, scale), 32);
  v128.store(destination, scaleBack(back, scale), 48);
}

/** Writes scale × code + offset for sixteen signed codes. */
export function storeShifted(destination: usize, codes: v128, scale: v128, offset: v128): void {
  const front = i16x8.extend_low_i8x16_s(codes);
  const back = i16x8.extend_high_i8x16_s(codes);
  v128.store(destination, f32x4.add(scaleFront(front, scale), offset), 0);
  v128.store(destination, f32x4.add(scaleBack(front, scale), offset), 16);
  v128.store(destination, f32x4.add(scaleFront(back, scale), offset), 32);
  v128.store(destination, f32x4.add(scaleBack(back, scale), offset), 48);
}

export function lowNibbles(bytes: v128): v128 {
  return v128.and(bytes, i8x16.splat(0x0f));
}

export function highNibbles(bytes: v128): v128 {
  return lowNibbles(i16x8.shr_u(bytes, 4));
}

/** Joins the low four bits of two sets of codes. */
export function joinNibbles(low: v128, high: v128): v128 {
  return v128.or(lowNibbles(low), i16x8.shl(lowNibbles(high), 4));
}

/** Writes scale × table[code] for the 32 codes of sixteen bytes, the low nibbles first. The table has signed bytes. */
export function storeLookedUp(destination: usize, nibbles: v128, table: v128, scale: v128): void {
  storeScaled(destination, i8x16.swizzle(table, lowNibbles(nibbles)), scale);
  storeScaled(destination + 64, i8x16.swizzle(table, highNibbles(nibbles)), scale);
}

/** Turns the sixteen bits at an address, the lowest first, into sixteen bytes of −1 or 0. */
export function spreadBits(address: usize): v128 {
  const bytes = i8x16.swizzle(v128.load16_splat(address), i32x4(0, 0, 0x01010101, 0x01010101));
  const ownBit = i8x16(1, 2, 4, 8, 16, 32, 64, -128, 1, 2, 4, 8, 16, 32, 64, -128);
  return i8x16.eq(v128.and(bytes, ownBit), ownBit);
}
