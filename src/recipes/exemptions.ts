// The tensors that llama-quantize leaves as they are, or holds at eight bits, whatever the preset. It goes by their
// names and by `general.architecture`, so these apply to any GGUF, whether or not its family has a tensor map.

import type { TensorInfo } from '../tensor/weight.js';
import type { ModelTraits } from './presets.js';

/** Matches a name that holds any of these texts. `^` ties one to the start. */
function anyOf(...texts: readonly string[]): RegExp {
  return new RegExp(texts.map((text) => text.replaceAll('.', '\\.')).join('|'));
}

/** Small tensors, and those that llama.cpp's kernels need as floats. */
const NEEDED_AS_FLOATS = anyOf(
  '_norm.weight',
  'ffn_gate_inp.weight',
  'altup',
  'laurel',
  'per_layer_model_proj',
  'ssm_conv1d',
  'shortconv.conv.weight',
  'attn_rel_b.weight',
  '.position_embd',
  'sam.pos_embd',
  'sam.neck.',
  'sam.net_',
  '.rel_pos',
  '.patch_embd',
  '.patch_merger',
);
const RWKV_MIXING = /time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight/;
export const LOOKUP_TABLES = ['position_embd.weight', 'token_types.weight'];

/** A routing table of integers, a gate that is applied value by value, convolutions and codebooks. */
const NEEDED_AS_STORED_SINCE_B9222 = anyOf(
  'ffn_gate_tid2eid.weight',
  'engram_gate.weight',
  'conv2d_spatial.weight',
  'conv_dw',
  '^a.conv1d.',
  '^a.gen.wav.quant.',
  'a.rvq.codebook',
  'mm.a.code_embd',
);

/** Ordinary matrices that steer much and weigh little. A recipe may still quantize them. */
const SPARED = anyOf('indexer.k_proj.weight', 'indexer.q_proj.weight');

const SPARED_IN: ReadonlyMap<string, RegExp> = new Map([
  [
    'glm5-next',
    anyOf(
      'hc_',
      ...['.attn_q_b', '.attn_k', '.proj', '_compressor_gate', '_compressor_ape'].map((part) => `indexer${part}`),
      ...['f_a', 'f_b', 'g_a', 'g_b', 'beta'].map((part) => `ssm_${part}.weight`),
      ...['kv_a_mqa', 'k_b', 'v_b'].map((part) => `attn_${part}.weight`),
    ),
  ],
  ['limite', anyOf('attn_gate.weight', 'attn_ve_gate.weight', 'mudd_')],
  ['metis16', anyOf('^depth_mem_', '^cont_', 'stream_embd', 'attn_pass_lora', 'ffn_exp_embd', 'hc_')],
  ['vllm-decision2', anyOf('^decision.')],
]);

const EIGHT_BITS_IN: ReadonlyMap<string, RegExp> = new Map([
  ['glm5-next', anyOf('attn_q_a', 'attn_q_b', 'nextn.eh_proj')],
  ['muse-spark', anyOf('ffn_latent', 'attn_gate.weight')],
]);

/** Whether llama.cpp could run this tensor in a quantized type, as far as llama-quantize tells. */
export function isPlainMatrix({ name, shape }: TensorInfo, { followsB9222 }: ModelTraits): boolean {
  // ggml does not count outer dimensions of 1.
  const isMatrix = shape.slice(0, -1).some((size) => size > 1);
  if (!isMatrix || !name.endsWith('weight') || LOOKUP_TABLES.includes(name)) return false;
  if (NEEDED_AS_FLOATS.test(name) || RWKV_MIXING.test(name)) return false;
  return followsB9222 || !NEEDED_AS_STORED_SINCE_B9222.test(name);
}

function isSpared({ name }: TensorInfo, { architecture, followsB9222 }: ModelTraits): boolean {
  return !followsB9222 && (SPARED.test(name) || SPARED_IN.get(architecture)?.test(name) === true);
}

/** Whether llama-quantize would change this tensor's type. */
export function isQuantizable(tensor: TensorInfo, model: ModelTraits): boolean {
  return isPlainMatrix(tensor, model) && !isSpared(tensor, model);
}

/** Whether every quantized preset makes this tensor Q8_0. */
export function keepsEightBits({ name }: TensorInfo, { architecture, followsB9222 }: ModelTraits): boolean {
  return !followsB9222 && EIGHT_BITS_IN.get(architecture)?.test(name) === true;
}
