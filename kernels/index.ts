// The module's exports. Addresses are byte offsets into its memory and need no alignment.
//
//   encode_TYPE(source, destination, rows, columns, importance)   f32 to TYPE; columns is a multiple of the block size
//   decode_TYPE(source, destination, count)                       TYPE to f32; count is in values
//
// `importance` is the address of one f32 for each column, or 0 for none. Types with no search do not take it.
// encode_TYPE_refined fills the same blocks by a better search than the reference's, for which see refined/.
// An encoder that can write a block wrongly, as its reference does, gives how many it wrote so.
// The affine encodings share one such pair, encode_affine and decode_affine, which follows select_affine.
// Those of bitsandbytes share encode_codebook and decode_codebook, which follow select_codebook.
// Those in scaled/ follow select_scaled.
//
// asconfig.json turns off warning 112, on vectors in exported functions: only those below cross into JavaScript.
export { decode_affine, encode_affine, encode_affine_refined, select_affine } from './affine/blocks';
export { decode_codebook, decode_codebook_apart, encode_codebook } from './bnb/blocks';
export { codebook_address, select_codebook } from './bnb/codebook';
export { count_cast } from './cast-counts';
export { clamp } from './clamp';
export { compare, squared_ranges } from './compare';
export { decode_bf16, encode_bf16 } from './floats/bf16';
export { decode_f8_e4m3 } from './floats/f8-e4m3';
export { decode_f16, encode_f16 } from './floats/f16';
export { decode_f32, decode_f64, encode_f32 } from './floats/wide';
export { decode_iq4_nl, encode_iq4_nl } from './ggml/iq4-nl';
export { decode_iq4_xs, encode_iq4_xs } from './ggml/iq4-xs';
export { decode_iq1_m, decode_iq1_s, encode_iq1_m, encode_iq1_s } from './ggml/lattice/iq1';
export {
  decode_iq2_s,
  decode_iq2_xs,
  decode_iq2_xxs,
  encode_iq2_s,
  encode_iq2_xs,
  encode_iq2_xxs,
} from './ggml/lattice/iq2';
export { decode_iq3_s, decode_iq3_xxs, encode_iq3_s, encode_iq3_xxs } from './ggml/lattice/iq3';
export { decode_mxfp4, encode_mxfp4 } from './ggml/mxfp4';
export { decode_nvfp4 } from './ggml/nvfp4';
export { decode_q1_0, encode_q1_0 } from './ggml/q1-0';
export { decode_q2_0, encode_q2_0 } from './ggml/q2-0';
export { decode_q2_k, encode_q2_k, encode_q2_k_refined } from './ggml/q2-k';
export { decode_q3_k, encode_q3_k, encode_q3_k_refined } from './ggml/q3-k';
export {
  decode_q4_k,
  decode_q5_k,
  encode_q4_k,
  encode_q4_k_refined,
  encode_q5_k,
  encode_q5_k_refined,
} from './ggml/q4-q5-k';
export { decode_q6_k, encode_q6_k, encode_q6_k_refined } from './ggml/q6-k';
export { decode_q8_0, encode_q8_0 } from './ggml/q8-0';
export { decode_q8_1, decode_q8_k } from './ggml/q8-sums';
export {
  decode_q4_0,
  decode_q4_1,
  decode_q5_0,
  decode_q5_1,
  encode_q4_0,
  encode_q4_1,
  encode_q5_0,
  encode_q5_1,
} from './ggml/small-blocks';
export { decode_tq1_0, decode_tq2_0, encode_tq1_0, encode_tq2_0 } from './ggml/ternary';
export { decode_grid } from './grid';
export { add_values, multiply_low_rank, scale_values } from './low-rank';
export { make_unsigned, pick_nibbles, spread_codes } from './prequantized/codes';
export { join_mxfp4 } from './prequantized/mxfp4';
export { reordered_row_to_floats, row_to_floats, row_to_grid } from './prequantized/scaling';
export {
  encode_q4_0_refined,
  encode_q4_1_refined,
  encode_q5_0_refined,
  encode_q5_1_refined,
} from './refined/small-blocks';
export { affine_to_grid, ggml_to_grid, grid_to_affine, grid_to_ggml, mxfp4_to_mlx } from './repack';
export {
  decode_scaled,
  encode_scaled,
  encode_scaled_refined,
  select_global_scale,
  select_scaled,
} from './scaled/groups';
export { decode_fp8_channel, decode_fp8_tiles, encode_fp8_channel, encode_fp8_tiles } from './scaled/rows';
export { largest_magnitude, measure } from './statistics';
export { copy_strided } from './strided-copy';
export { transpose } from './transpose';

/** The first address past the kernels' own tables and working space. */
export function free_memory_start(): usize {
  return __heap_base;
}

export function pow(base: f64, exponent: f64): f64 {
  return NativeMath.pow(base, exponent);
}

export function exp(power: f64): f64 {
  return NativeMath.exp(power);
}

export function log(value: f64): f64 {
  return NativeMath.log(value);
}
