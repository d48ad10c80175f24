// MXFP4 as safetensors hold it, to ggml's blocks. The codes and the exponents mean the same in both.
//
//   as stored, byte i of 16:   | code 2i + 1 | code 2i |        with the exponents in a tensor of their own
//   ggml, byte 1 + i of 17:    | code i + 16 | code i  |        with the exponent in byte 0
import { joinNibbles } from '../ggml/codes';
import { VECTOR_BYTES } from '../vectors';
import { backNibbles, frontNibbles } from './codes';

export function join_mxfp4(codes: usize, exponents: usize, destination: usize, blocks: usize): void {
  for (let block: usize = 0; block < blocks; block++, destination += 1 + VECTOR_BYTES) {
    const bytes = v128.load(codes + block * VECTOR_BYTES);
    store<u8>(destination, load<u8>(exponents + block));
    v128.store(destination + 1, joinNibbles(frontNibbles(bytes), backNibbles(bytes)));
  }
}
