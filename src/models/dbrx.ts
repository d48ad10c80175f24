import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { shortestFloat32 } from '../text/phrases.js';
import type { Architecture, Setting, StoredModel } from './shared/architecture.js';
import { count, DECODER } from './shared/decoder.js';
import { stackedForm } from './shared/experts.js';
import { boundedCount, type Form, inLayers, layerNumbers, type Rule, sideOf, weight } from './shared/rules.js';

/** Each of w1, v1 and w2 holds all experts' rows. Those of w2 are a linear layer's columns. */
function experts(config: Config, matrix: string, gguf: string, shape: readonly number[]): Rule {
  const fused: Form = {
    names: [`ffn.experts.mlp.${matrix}`],
    fused: { place: 0, matrices: 1, isFlat: true, isTransposed: matrix === 'w2' },
  };
  const apart = (module: string): Form => ({ names: [`ffn.${module}.*.${matrix}.weight`] });
  // transformers loads only the fused form. The others need modelling code of their own.
  const hf = sideOf(fused, apart('experts.mlp'), apart('experts.mlp_experts'), apart('experts'));
  return {
    role: 'linear-expert',
    shapes: [shape],
    experts: boundedCount(config, 'moe_num_experts'),
    hf,
    gguf: sideOf(stackedForm(`ffn_${gguf}_exps.weight`)),
    mlx: { ...hf, written: apart('experts') },
  };
}

function rules(config: Config): Rule[] {
  const hidden = config.size('d_model');
  const inner = config.size('ffn_hidden_size');
  const keys = config.size('kv_n_heads') * Math.floor(hidden / config.size('n_heads'));
  const vocabulary = [config.size('vocab_size'), hidden];
  return [
    weight('embedding', 'transformer.wte', 'token_embd', vocabulary),
    ...inLayers('transformer.blocks', layerNumbers(config, 'n_layers'), [
      weight('norm', 'norm_attn_norm.norm_1', 'attn_norm', [hidden]),
      weight('attention-qkv', 'norm_attn_norm.attn.Wqkv', 'attn_qkv', [hidden + 2 * keys, hidden]),
      weight('attention-output', 'norm_attn_norm.attn.out_proj', 'attn_output', [hidden, hidden]),
      weight('norm', 'norm_attn_norm.norm_2', 'attn_output_norm', [hidden]),
      weight('linear-router', 'ffn.router.layer', 'ffn_gate_inp', [config.size('moe_num_experts'), hidden]),
      experts(config, 'w1', 'gate', [inner, hidden]),
      experts(config, 'v1', 'up', [inner, hidden]),
      experts(config, 'w2', 'down', [hidden, inner]),
    ]),
    weight('norm', 'transformer.norm_f', 'output_norm', [hidden]),
    weight('head', 'lm_head', 'output', vocabulary),
  ];
}

/** A setting that config.json keeps in a section of its own. */
function within(section: string, key: string, gguf: string, type: 'uint32' | 'float32', fallback: number): Setting {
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
  label: 'DBRX',
  modelTypes: ['dbrx'],
  className: 'DbrxForCausalLM',
  gguf: 'dbrx',
  adoptedCode: /(^|--)(modeling|configuration)_dbrx\.Dbrx\w+$/,
  text: {
    ...DECODER,
    prefixes: [['', 'transformer.']],
    embedding: 'transformer.wte.weight',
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
    rules,
    fromGguf,
  },
  mlx: {
    order: ['router', 'experts', 'norm_1', 'norm_2', 'Wqkv', 'out_proj'],
    head: 'stored',
    rope: 'none',
  },
};
