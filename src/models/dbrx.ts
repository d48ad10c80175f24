import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { shortestFloat32 } from '../text/phrases.js';
import {
  type Architecture,
  boundedCount,
  inLayers,
  layerNumbers,
  type Setting,
  type StoredModel,
  type TensorRule,
} from './shared/architecture.js';
import { weight } from './shared/decoder.js';
import { count, TEXT_NAMING } from './shared/family.js';

/** Each of w1, v1 and w2 holds all experts' rows. Those of w2 are a linear layer's columns. */
function experts(config: Config, matrix: string, gguf: string, shape: readonly number[]): TensorRule {
  const fused = { name: `ffn.experts.mlp.${matrix}`, part: 0, parts: 1, isFlat: true, isTransposed: matrix === 'w2' };
  return {
    hf: `ffn.experts.mlp.*.${matrix}.weight`,
    aliases: [`ffn.experts.mlp_experts.*.${matrix}.weight`, `ffn.experts.*.${matrix}.weight`],
    gguf: `ffn_${gguf}_exps.weight`,
    shape,
    experts: { count: boundedCount(config, 'moe_num_experts'), hf: [fused], gguf: [], staysFused: true },
  };
}

function tensors(config: Config): TensorRule[] {
  const hidden = config.size('d_model');
  const inner = config.size('ffn_hidden_size');
  const keys = config.size('kv_n_heads') * Math.floor(hidden / config.size('n_heads'));
  const vocabulary = [config.size('vocab_size'), hidden];
  return [
    weight('transformer.wte', 'token_embd', vocabulary),
    ...inLayers('transformer.blocks', layerNumbers(config, 'n_layers'), [
      weight('norm_attn_norm.norm_1', 'attn_norm', [hidden]),
      weight('norm_attn_norm.attn.Wqkv', 'attn_qkv', [hidden + 2 * keys, hidden]),
      weight('norm_attn_norm.attn.out_proj', 'attn_output', [hidden, hidden]),
      weight('norm_attn_norm.norm_2', 'attn_output_norm', [hidden]),
      weight('ffn.router.layer', 'ffn_gate_inp', [config.size('moe_num_experts'), hidden]),
      experts(config, 'w1', 'gate', [inner, hidden]),
      experts(config, 'v1', 'up', [inner, hidden]),
      experts(config, 'w2', 'down', [hidden, inner]),
    ]),
    weight('transformer.norm_f', 'output_norm', [hidden]),
    weight('lm_head', 'output', vocabulary),
  ];
}

/** A setting that config.json keeps in a section of its own. */
function within(section: string, key: string, gguf: string, type: Setting['type'], fallback: number): Setting {
  const read = (config: Config): number =>
    config.section(section)[type === 'uint32' ? 'size' : 'number'](key, fallback);
  return { config: key, gguf, type, default: read };
}

function ropeBase(config: Config): number {
  return config
    .section('attn_config')
    .number('rope_theta', config.section('rope_parameters').number('rope_theta', 10_000));
}

const ATTENTION_KEYS = ['kv_n_heads', 'rope_theta', 'clip_qkv'];
const FEED_FORWARD_KEYS = ['ffn_hidden_size', 'moe_num_experts', 'moe_top_k'];

/** Moves the settings into their sections. transformers 5 takes RoPE's base from `rope_parameters` alone. */
function fromGguf({ settings }: StoredModel): JsonObject {
  const float = (key: string): unknown => pythonFloat(shortestFloat32(settings.number(key)));
  return {
    ...Object.fromEntries([...ATTENTION_KEYS, ...FEED_FORWARD_KEYS].map((key) => [key, undefined])),
    attn_config: {
      kv_n_heads: settings.size('kv_n_heads'),
      rope_theta: float('rope_theta'),
      clip_qkv: settings.number('clip_qkv') > 0 ? float('clip_qkv') : null,
    },
    ffn_config: Object.fromEntries(FEED_FORWARD_KEYS.map((key) => [key, settings.size(key)])),
    rope_parameters: { rope_type: 'default', rope_theta: float('rope_theta') },
  };
}

export const dbrx: Architecture = {
  ...TEXT_NAMING,
  label: 'DBRX',
  modelTypes: ['dbrx'],
  className: 'DbrxForCausalLM',
  gguf: 'dbrx',
  prefixes: [['', 'transformer.']],
  embedding: 'transformer.wte.weight',
  splitExpertsAreLinear: true,
  keepsRouterType: true,
  mlx: {
    rename: (name) => name.replace('.experts.mlp.', '.experts.'),
    order: ['router', 'experts', 'norm_1', 'norm_2', 'Wqkv', 'out_proj'],
    keepsExpertsApart: true,
    prefersStoredHead: true,
    rope: 'none',
  },
  defaults: { d_model: 2048, n_heads: 16, n_layers: 24, max_seq_len: 2048 },
  settings: [
    count('n_layers', 'block_count'),
    count('max_seq_len', 'context_length'),
    count('d_model', 'embedding_length'),
    within('ffn_config', 'ffn_hidden_size', 'feed_forward_length', 'uint32', 3584),
    count('n_heads', 'attention.head_count'),
    within('attn_config', 'kv_n_heads', 'attention.head_count_kv', 'uint32', 1),
    { config: 'rope_theta', gguf: 'rope.freq_base', type: 'float32', default: ropeBase },
    // To llama.cpp, zero means no clamping.
    within('attn_config', 'clip_qkv', 'attention.clamp_kqv', 'float32', 0),
    within('ffn_config', 'moe_num_experts', 'expert_count', 'uint32', 4),
    within('ffn_config', 'moe_top_k', 'expert_used_count', 'uint32', 1),
    { config: 'layer_norm_epsilon', gguf: 'attention.layer_norm_epsilon', type: 'float32', resolve: () => 1e-5 },
  ],
  assumes: { 'ffn_config.ffn_act_fn': [{ name: 'silu' }], 'ffn_config.moe_normalize_expert_weights': [1] },
  reads: ['attn_config', 'num_key_value_heads'],
  adoptedCode: /(^|--)(modeling|configuration)_dbrx\.Dbrx\w+$/,
  tensors,
  fromGguf,
};
