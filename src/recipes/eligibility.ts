import type { TensorInfo } from '../tensor/weight.js';

/** llama.cpp leaves alone any tensor whose name holds one of these: small ones, and those that its kernels need as floats. */
const NEVER_QUANTIZED = [
  '_norm.weight',
  'ffn_gate_inp.weight',
  'altup',
  'laurel',
  'per_layer_model_proj',
  'ssm_conv1d',
  'shortconv.conv.weight',
  'attn_rel_b.weight',
  ...[
    'first',
    'w0',
    'w1',
    'w2',
    'v0',
    'v1',
    'v2',
    'a0',
    'a1',
    'a2',
    'g1',
    'g2',
    'decay_w1',
    'decay_w2',
    'lerp_fused',
  ].map((part) => `time_mix_${part}.weight`),
  '.position_embd',
  'sam.pos_embd',
  'sam.neck.',
  'sam.net_',
  '.rel_pos',
  '.patch_embd',
  '.patch_merger',
];
const LOOKUP_TABLES = ['position_embd.weight', 'token_types.weight'];

/** Whether llama-quantize would change this tensor's type. */
export function isQuantizable({ name, shape }: TensorInfo): boolean {
  // ggml does not count outer dimensions of 1.
  const isMatrix = shape.slice(0, -1).some((size) => size > 1);
  if (!isMatrix || !name.endsWith('weight') || LOOKUP_TABLES.includes(name)) return false;
  return !NEVER_QUANTIZED.some((part) => name.includes(part));
}

/** Of the tensors that llama-quantize leaves alone, those that llama.cpp multiplies or looks up like any other. */
export function runsInAnyType({ name }: TensorInfo): boolean {
  return /ffn_gate_inp(_shexp)?\.weight$/.test(name) || LOOKUP_TABLES.includes(name);
}
