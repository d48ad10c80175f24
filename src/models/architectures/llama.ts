import type { Warning } from '../../errors.js';
import {
  type Architecture,
  type GgufExtras,
  inLayers,
  layerNumbers,
  type Step,
  type TensorRule,
} from '../architecture.js';
import type { Config } from '../config.js';
import { ropeExtras, ropeParameters } from '../rope.js';

function tensors(config: Config): TensorRule[] {
  const vocabulary = config.size('vocab_size');
  const hidden = config.size('hidden_size');
  const inner = config.size('intermediate_size');
  const headSize = config.size('head_dim');
  const queries = config.size('num_attention_heads') * headSize;
  const keys = config.size('num_key_value_heads') * headSize;
  if (headSize % 2 !== 0) throw config.fault('head_dim', 'an even number');
  // Transformers rotates each row of a head's first half with its twin in the second; llama.cpp rotates neighbours.
  const steps: Step[] = [{ kind: 'interleave', groups: 2, length: headSize / 2 }];
  return [
    { hf: 'model.embed_tokens.weight', gguf: 'token_embd.weight', shape: [vocabulary, hidden] },
    ...inLayers('model.layers', layerNumbers(config, 'num_hidden_layers'), [
      { hf: 'self_attn.q_proj.weight', gguf: 'attn_q.weight', shape: [queries, hidden], steps },
      { hf: 'self_attn.q_proj.bias', gguf: 'attn_q.bias', shape: [queries], steps, optional: true },
      { hf: 'self_attn.k_proj.weight', gguf: 'attn_k.weight', shape: [keys, hidden], steps },
      { hf: 'self_attn.k_proj.bias', gguf: 'attn_k.bias', shape: [keys], steps, optional: true },
      { hf: 'self_attn.v_proj.weight', gguf: 'attn_v.weight', shape: [keys, hidden] },
      { hf: 'self_attn.v_proj.bias', gguf: 'attn_v.bias', shape: [keys], optional: true },
      { hf: 'self_attn.o_proj.weight', gguf: 'attn_output.weight', shape: [hidden, queries] },
      { hf: 'self_attn.o_proj.bias', gguf: 'attn_output.bias', shape: [hidden], optional: true },
      { hf: 'mlp.gate_proj.weight', gguf: 'ffn_gate.weight', shape: [inner, hidden] },
      { hf: 'mlp.gate_proj.bias', gguf: 'ffn_gate.bias', shape: [inner], optional: true },
      { hf: 'mlp.up_proj.weight', gguf: 'ffn_up.weight', shape: [inner, hidden] },
      { hf: 'mlp.up_proj.bias', gguf: 'ffn_up.bias', shape: [inner], optional: true },
      { hf: 'mlp.down_proj.weight', gguf: 'ffn_down.weight', shape: [hidden, inner] },
      { hf: 'mlp.down_proj.bias', gguf: 'ffn_down.bias', shape: [hidden], optional: true },
      { hf: 'input_layernorm.weight', gguf: 'attn_norm.weight', shape: [hidden] },
      { hf: 'post_attention_layernorm.weight', gguf: 'ffn_norm.weight', shape: [hidden] },
    ]),
    { hf: 'model.norm.weight', gguf: 'output_norm.weight', shape: [hidden] },
    { hf: 'lm_head.weight', gguf: 'output.weight', shape: [vocabulary, hidden], optional: true },
  ];
}

function slidingWindowWarnings(config: Config): Warning[] {
  const context = config.size('max_position_embeddings');
  const window = config.number('sliding_window', context);
  if (window === 0 || window >= context) return [];
  const message = `llama.cpp runs this model without its sliding window: it matches transformers only up to ${window} tokens.`;
  return [{ code: 'setting-ignored', message }];
}

function extras(config: Config): GgufExtras {
  const rope = ropeExtras(ropeParameters(config, 10_000), config.size('head_dim'));
  return { ...rope, warnings: [...rope.warnings, ...slidingWindowWarnings(config)] };
}

const headSize = (config: Config): number =>
  Math.floor(config.size('hidden_size') / config.size('num_attention_heads'));

export const llama: Architecture = {
  label: 'Llama',
  modelTypes: ['llama', 'mistral'],
  classes: ['LlamaForCausalLM', 'LLaMAForCausalLM', 'LlamaModel', 'MistralForCausalLM', 'MistralModel'],
  gguf: 'llama',
  prefixes: [['', 'model.']],
  embedding: 'model.embed_tokens.weight',
  head: 'lm_head.weight',
  tiedByDefault: false,
  settings: [
    { config: 'num_hidden_layers', gguf: 'block_count', type: 'uint32' },
    { config: 'max_position_embeddings', gguf: 'context_length', type: 'uint32', default: () => 2048 },
    { config: 'hidden_size', gguf: 'embedding_length', type: 'uint32' },
    { config: 'intermediate_size', gguf: 'feed_forward_length', type: 'uint32' },
    { config: 'num_attention_heads', gguf: 'attention.head_count', type: 'uint32' },
    {
      config: 'num_key_value_heads',
      gguf: 'attention.head_count_kv',
      type: 'uint32',
      default: (config) => config.size('num_attention_heads'),
    },
    { config: 'rms_norm_eps', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32', default: () => 1e-6 },
    { config: 'head_dim', gguf: 'attention.key_length', type: 'uint32', default: headSize },
    { config: 'head_dim', gguf: 'attention.value_length', type: 'uint32' },
    { config: 'head_dim', gguf: 'rope.dimension_count', type: 'uint32' },
    { config: 'vocab_size', gguf: 'vocab_size', type: 'uint32' },
  ],
  assumes: { hidden_act: ['silu', 'swish'] },
  drops: [
    { pattern: /\.rotary_emb\.inv_freq$/, reason: 'RoPE frequencies, which llama.cpp computes itself' },
    { pattern: /^rope_freqs\.weight$/, reason: 'RoPE scaling, which transformers takes from config.json' },
  ],
  tensors,
  extras,
};
