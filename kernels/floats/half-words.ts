// Moves between eight 16-bit floats and the upper halves of eight 32-bit lanes, where their signs line up with f32's.
import { zeros } from '../vectors';

export function raiseFront(halfWords: v128): v128 {
  return v128.shuffle<u16>(zeros(), halfWords, 0, 8, 1, 9, 2, 10, 3, 11);
}

export function raiseBack(halfWords: v128): v128 {
  return v128.shuffle<u16>(zeros(), halfWords, 4, 12, 5, 13, 6, 14, 7, 15);
}

export function upperHalves(front: v128, back: v128): v128 {
  return i16x8.narrow_i32x4_s(i32x4.shr_s(front, 16), i32x4.shr_s(back, 16));
}
