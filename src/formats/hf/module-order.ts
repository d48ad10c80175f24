// The order in which transformers makes a model's modules, which is the order in which it fills shards.
import { sortNaturally } from '../../text/order.js';

const OTHERS = '*';

/** Each part of a name is ranked among its siblings, so one list serves every architecture. */
const PARTS = [
  ...['weight', 'bias', 'dt_bias', 'A_log'],
  ...['shared', 'visual', 'vision_tower', 'multi_modal_projector', 'language_model', 'model', 'transformer'],
  ...['embeddings', 'embed_tokens', 'wte', 'wpe', 'encoder', 'decoder', 'layers', 'h', 'blocks'],
  ...['norm_attn_norm', 'norm_1', 'ln_1', 'attn', 'self_attn', 'linear_attn', 'norm_2', 'ln_2'],
  ...['ffn', 'block_sparse_moe', 'mlp'],
  ...['input_layernorm', 'post_attention_layernorm', 'pre_feedforward_layernorm', 'post_feedforward_layernorm'],
  ...['q_proj', 'k_proj', 'v_proj', 'o_proj', 'qkv_proj', 'q_norm', 'k_norm', 'Wqkv', 'c_attn', 'c_fc', 'c_proj'],
  ...['router', 'gate', 'experts', 'shared_expert', 'shared_expert_gate'],
  ...['gate_up_proj', 'gate_proj', 'up_proj', 'down_proj', 'w1', 'v1', 'w2', 'w3'],
  OTHERS,
  ...['conv1d', 'norm', 'ln_f', 'norm_f', 'out_proj', 'in_proj_qkv', 'in_proj_z', 'in_proj_b', 'in_proj_a'],
  ...['lm_head', 'mtp'],
];

const RANKS = new Map(PARTS.map((part, rank) => [part, rank]));

function moduleKey(name: string): string {
  const ranked = name.split('.').map((part) => `${RANKS.get(part) ?? RANKS.get(OTHERS)} ${part}`);
  return ranked.join(' ');
}

/** Names that are not listed go by the alphabet, with their numbers in order. */
export function inTransformersOrder<Tensor extends { readonly name: string }>(tensors: readonly Tensor[]): Tensor[] {
  return sortNaturally(tensors, ({ name }) => moduleKey(name));
}
