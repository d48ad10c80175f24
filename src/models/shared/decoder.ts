// A Llama-like decoder, in pieces that the families put together.
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { Assumption, Setting, TextModel } from './architecture.js';
import { inLayers, layerNumbers, optional, type Rule, weight } from './rules.js';

/** For norms that transformers applies as 1 + weight, and llama.cpp as the weight alone. */
export const PLUS_ONE: readonly Step[] = [{ kind: 'map', map: 'add-one' }];

/** A shared expert is such a block under other names. */
export function feedForward(config: Config, { module = 'mlp', suffix = '', width = 'intermediate_size' } = {}): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size(width);
  return [
    weight('feed-forward', `${module}.gate_proj`, `ffn_gate${suffix}`, [inner, hidden]),
    weight('feed-forward', `${module}.up_proj`, `ffn_up${suffix}`, [inner, hidden]),
    weight('feed-forward', `${module}.down_proj`, `ffn_down${suffix}`, [hidden, inner]),
  ];
}

/** With the gate's rows and then the up matrix's in one tensor, in GGUF too. */
export function fusedFeedForward(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size('intermediate_size');
  return [
    weight('feed-forward', 'mlp.gate_up_proj', 'ffn_up', [2 * inner, hidden]),
    weight('feed-forward', 'mlp.down_proj', 'ffn_down', [hidden, inner]),
  ];
}

export function gatelessFeedForward(config: Config, up = 'mlp.up_proj', down = 'mlp.down_proj'): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size('intermediate_size');
  return [
    weight('feed-forward', up, 'ffn_up', [inner, hidden]),
    weight('feed-forward', down, 'ffn_down', [hidden, inner]),
  ];
}

/** For a layer whose norms follow attention and the feed-forward block. */
export const POST_NORMS = {
  post_attention_layernorm: 'post_attention_norm',
  post_feedforward_layernorm: 'post_ffw_norm',
};

/** Norms over the hidden state, from their GGUF names by hf name. */
export function norms(config: Config, names: Readonly<Record<string, string>>, steps?: readonly Step[]): Rule[] {
  return Object.entries(names).map(([hf, gguf]) => weight('norm', hf, gguf, [config.size('hidden_size')], steps));
}

/** The embedding, the last norm and the head. */
export function outerRules(config: Config, normSteps?: readonly Step[]): Rule[] {
  const shape = [config.size('vocab_size'), config.size('hidden_size')];
  return [
    weight('embedding', 'model.embed_tokens', 'token_embd', shape),
    ...norms(config, { 'model.norm': 'output_norm' }, normSteps),
    optional(weight('head', 'lm_head', 'output', shape)),
  ];
}

export function inEveryLayer(config: Config, rules: readonly Rule[]): Rule[] {
  return inLayers('model.layers', layerNumbers(config, 'num_hidden_layers'), rules);
}

/** A whole model whose layers are alike, with a plain norm before attention and one before the feed-forward block. */
export function plainDecoder(config: Config, layer: readonly Rule[]): Rule[] {
  const layerNorms = norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' });
  return [...outerRules(config), ...inEveryLayer(config, [...layer, ...layerNorms])];
}

export function count(config: string, gguf: string, more?: Partial<Setting>): Setting {
  return { config, gguf, type: 'uint32', ...more };
}

/** `feedForward` qualifies the dense width, which a model with experts may lack. */
export function decoderSettings(feedForward?: Partial<Setting>): Setting[] {
  return [
    count('num_hidden_layers', 'block_count'),
    count('max_position_embeddings', 'context_length'),
    count('hidden_size', 'embedding_length'),
    count('intermediate_size', 'feed_forward_length', feedForward),
    count('num_attention_heads', 'attention.head_count'),
    count('num_key_value_heads', 'attention.head_count_kv', {
      default: (config) => config.size('num_attention_heads'),
    }),
    { config: 'rms_norm_eps', gguf: 'attention.layer_norm_rms_epsilon', type: 'float32', default: () => 1e-6 },
  ];
}

/** The same for a decoder whose norms subtract the mean. `key` holds their epsilon. */
export function layerNormSettings(key: string): Setting[] {
  return [
    ...decoderSettings().filter(({ config }) => config !== 'rms_norm_eps'),
    { config: key, gguf: 'attention.layer_norm_epsilon', type: 'float32', default: () => 1e-5 },
  ];
}

/** Without them, llama.cpp divides the hidden size among the heads. */
export function headSizeSettings(more: Partial<Setting> = { optional: true }): Setting[] {
  return [count('head_dim', 'attention.key_length', more), count('head_dim', 'attention.value_length', more)];
}

export const SILU: Readonly<Record<string, Assumption>> = { hidden_act: ['silu', 'swish'] };

export const USUAL_HEAD = { name: 'lm_head.weight', isTiedByDefault: false };

/** What such decoders have in common. A family adds its rules, and overrides what differs. */
export const DECODER: Omit<TextModel, 'rules'> = {
  prefixes: [['', 'model.']],
  embedding: 'model.embed_tokens.weight',
  head: USUAL_HEAD,
  drops: [
    { pattern: /\.rotary_emb\.inv_freq$/, reason: 'RoPE frequencies, which the runtime computes itself' },
    {
      pattern: /^rope_(freqs|factors_long|factors_short)\.weight$/,
      reason: 'RoPE scaling, which transformers takes from config.json',
    },
  ],
  settings: [...decoderSettings(), ...headSizeSettings()],
  assumes: SILU,
};

/** The prefixes of a language model that may be stored beside a vision encoder. */
export const MULTIMODAL_PREFIXES: TextModel['prefixes'] = [
  ...DECODER.prefixes,
  ['model.language_model.', 'model.'],
  ['language_model.', ''],
];

export const VISION_TOWER = { tensors: /^(model\.|language_model\.)*(visual|vision_tower|multi_modal_projector)\./ };
