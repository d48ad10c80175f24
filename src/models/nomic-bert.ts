// nomic-bert: BERT with RoPE and a gated feed-forward block. Its makers' code and transformers 5 each have their own
// names for its tensors and settings. Both are read, and transformers loads the makers' tensors, which are written.

import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import {
  type Architecture,
  type GgufExtra,
  ignoredSetting,
  type Setting,
  type StoredModel,
} from './shared/architecture.js';
import { evenHeadSize } from './shared/attention.js';
import { SILU } from './shared/decoder.js';
import {
  BIDIRECTIONAL,
  checkBidirectional,
  encoderSettings,
  layerNorm,
  rowsOf,
  TOKEN_TYPES,
  tokenTypeCount,
  tokenTypes,
} from './shared/encoder.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { alsoReadAs, inLayers, layerNumbers, type Rule, ruleName, sideOf, weight } from './shared/rules.js';

/** By the makers' name of a module, that of transformers 5. */
const NEW_MODULE_NAMES = Object.entries({
  emb_ln: 'embeddings.LayerNorm',
  'attn.out_proj': 'self_attn.o_proj',
  'mlp.fc11': 'mlp.up_proj',
  'mlp.fc12': 'mlp.gate_proj',
  'mlp.fc2': 'mlp.down_proj',
  norm1: 'post_attention_layernorm',
  norm2: 'post_mlp_layernorm',
});

function withNewName(rule: Rule): Rule {
  const name = ruleName(rule);
  const [old, renamed] = NEW_MODULE_NAMES.find(([module]) => name.startsWith(`${module}.`)) ?? [];
  return old && renamed ? alsoReadAs(rule, name.replace(old, renamed)) : rule;
}

function attentionInputs(hidden: number): Rule {
  const fused = weight('attention-qkv', 'attn.Wqkv', 'attn_qkv', [3 * hidden, hidden]);
  const apart = {
    names: ['q', 'k', 'v'].map((matrix) => `self_attn.${matrix}_proj.weight`),
    steps: [{ kind: 'split', axis: 0, sizes: [hidden, hidden, hidden] }] as const,
  };
  return { ...fused, hf: sideOf(fused.hf.written, apart) };
}

function rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const inner = config.size('intermediate_size');
  const layer = [
    attentionInputs(hidden),
    weight('attention-output', 'attn.out_proj', 'attn_output', [hidden, hidden]),
    ...layerNorm('norm1', 'attn_output_norm', hidden),
    weight('feed-forward', 'mlp.fc11', 'ffn_up', [inner, hidden]),
    weight('feed-forward', 'mlp.fc12', 'ffn_gate', [inner, hidden]),
    weight('feed-forward', 'mlp.fc2', 'ffn_down', [hidden, inner]),
    ...layerNorm('norm2', 'layer_output_norm', hidden),
  ];
  return [
    weight('embedding', 'embeddings.word_embeddings', 'token_embd', [config.size('vocab_size'), hidden]),
    tokenTypes(config),
    ...layerNorm('emb_ln', 'token_embd_norm', hidden).map(withNewName),
    ...inLayers('encoder.layers', layerNumbers(config, 'num_hidden_layers'), layer.map(withNewName)),
  ];
}

/** By transformers' key, the makers' key and the default. The makers' `n_positions` counts what RoPE is stretched to. */
const OLD_KEYS: Readonly<Record<string, readonly [key: string, usual: number]>> = {
  num_hidden_layers: ['n_layer', 12],
  max_position_embeddings: ['max_trained_positions', 2048],
  hidden_size: ['n_embd', 768],
  intermediate_size: ['n_inner', 3072],
  num_attention_heads: ['n_head', 12],
  layer_norm_eps: ['layer_norm_epsilon', 1e-12],
};

function withOldKey(setting: Setting): Setting {
  const [key = '', usual] = OLD_KEYS[setting.config] ?? [];
  return { ...setting, default: (config) => config.number(key, usual) };
}

/** Experts are refused before any other setting is held against them. */
function withoutExperts(config: Config): readonly unknown[] {
  if (!config.get('moe_every_n_layers')) return [0];
  const found = `${config.location} is of nomic-bert with experts (moe_every_n_layers), which is not converted`;
  const forward = "For a GGUF, run llama.cpp's convert_hf_to_gguf.py, and then `weightsmith quantize` on its output.";
  throw new WeightsmithError(
    'unsupported',
    `${found}, since transformers has no such model to check it with. ${forward}`,
  );
}

const STRETCHED =
  'llama.cpp has no dynamic RoPE scaling (rotary_scaling_factor): it matches the model only up to max_trained_positions.';

function extras(config: Config): GgufExtra[] {
  const theta = config.number('rope_theta', config.number('rotary_emb_base'));
  const rope = ropeExtras(ropeParameters(config.with({ rope_theta: theta })), evenHeadSize(config));
  const heads = evenHeadSize(config);
  const metadata = (['key', 'value'] as const).map((part) => [`attention.${part}_length`, 'uint32', heads] as const);
  return [BIDIRECTIONAL, ...rope, { metadata }, config.get('rotary_scaling_factor') ? ignoredSetting(STRETCHED) : {}];
}

function fromGguf(model: StoredModel): JsonObject {
  checkBidirectional(model.stored);
  return ropeFromGguf(model);
}

export const nomicBert: Architecture = {
  label: 'nomic-bert',
  modelTypes: ['nomic_bert'],
  className: 'NomicBertModel',
  gguf: 'nomic-bert',
  adoptedCode: /nomic_bert\.NomicBert/,
  text: {
    prefixes: ['', 'nomic_bert.', 'bert.'].flatMap((outer): [string, string][] => [
      [outer, ''],
      [`${outer}layers.`, 'encoder.layers.'],
    ]),
    embedding: 'embeddings.word_embeddings.weight',
    drops: [
      { pattern: /(^|\.)pooler\.dense\./, reason: "the pooler, which this model's vectors do not pass through" },
      { pattern: /^cls\.predictions\./, reason: 'the head for masked tokens, which llama.cpp does not run' },
    ],
    defaults: { type_vocab_size: 2, rotary_emb_base: 1000 },
    settings: encoderSettings('layer_norm_eps').map(withOldKey),
    assumes: {
      moe_every_n_layers: withoutExperts,
      ...SILU,
      activation_function: ['swiglu'],
      head_dim: (config) => [evenHeadSize(config)],
      qkv_proj_bias: [false],
      mlp_fc1_bias: [false],
      mlp_fc2_bias: [false],
      prenorm: [false],
      parallel_block: [false],
      use_rms_norm: [false],
      causal: [false],
      scale_attn_weights: [true],
      scale_attn_by_inverse_layer_idx: [false],
      rotary_emb_fraction: [1],
      rotary_emb_interleaved: [false],
      rotary_emb_scale_base: [null],
    },
    layoutKeys: ['moe_every_n_layers', 'qkv_proj_bias', 'mlp_fc1_bias', 'mlp_fc2_bias'],
    // Those from `dense_seq_output` on choose kernels, or are for training.
    reads: [
      ...Object.values(OLD_KEYS).map(([key]) => key),
      ...wordsIn(`
        n_positions rotary_scaling_factor dense_seq_output fused_bias_fc fused_dropout_add_ln pad_vocab_size_multiple
        parallel_block_tied_norm use_xentropy
      `),
    ],
    rules,
    extras,
    tokenizerKeys: tokenTypeCount,
    impliedSettings: (_stored, shapeOf) => ({ type_vocab_size: rowsOf(shapeOf(TOKEN_TYPES)) }),
    fromGguf,
  },
  tokenizer: { className: 'BertTokenizer' },
};
