// The K types store their codes as one or two fields of 1, 2 or 4 bits. A field cuts the codes into runs, and stacks
// as many runs as fit a byte, the first one lowest. With a width of 2 and runs of 32:
//
//   byte i        | code i + 96  | code i + 64  | code i + 32  | code i       |
//   byte i + 32   | code i + 224 | code i + 192 | code i + 160 | code i + 128 |
import { zeros } from '../vectors';
import { CODES_PER_VECTOR } from './codes';
import { CODES, SUPER_BLOCK_VALUES } from './super-block';

function fieldMask(width: i32): v128 {
  const mask = (1 << width) - 1;
  return i8x16.splat(i8(mask));
}

/** Where in CODES the lowest run of a field's byte lies. */
function lowestCode(byte: usize, width: i32, run: usize): usize {
  const along = byte & (run - 1);
  return CODES + (byte - along) * usize(8 / width) + along;
}

/** Writes `width` bits of each of CODES, from `lowestBit` up. `run` is 16, 32 or 64. */
export function packField(destination: usize, lowestBit: i32, width: i32, run: usize): void {
  for (let byte: usize = 0; byte < (SUPER_BLOCK_VALUES / 8) * width; byte += CODES_PER_VECTOR) {
    let codes = lowestCode(byte, width, run);
    let stacked = zeros();
    for (let shift = 0; shift < 8; shift += width, codes += run) {
      const field = v128.and(i16x8.shr_u(v128.load(codes), lowestBit), fieldMask(width));
      stacked = v128.or(stacked, i16x8.shl(field, shift));
    }
    v128.store(destination + byte, stacked);
  }
}

/** The inverse of `packField`. The field at bit 0 replaces CODES, so it goes first; a higher one adds to them. */
export function unpackField(source: usize, lowestBit: i32, width: i32, run: usize): void {
  for (let byte: usize = 0; byte < (SUPER_BLOCK_VALUES / 8) * width; byte += CODES_PER_VECTOR) {
    let codes = lowestCode(byte, width, run);
    const stacked = v128.load(source + byte);
    for (let shift = 0; shift < 8; shift += width, codes += run) {
      const field = v128.and(i16x8.shr_u(stacked, shift), fieldMask(width));
      v128.store(codes, lowestBit === 0 ? field : v128.or(v128.load(codes), i16x8.shl(field, lowestBit)));
    }
  }
}
