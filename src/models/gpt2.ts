import type { Role } from '../tensor/roles.js';
import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { count, USUAL_HEAD } from './shared/decoder.js';
import { biasOf, inLayers, layerNumbers, optional, type Rule, tensor, weight } from './shared/rules.js';

/** GPT-2 stores its matrices as [inputs, outputs]. */
const CONV1D = /\.c_(attn|proj|fc)\.weight$/;

function conv1d(role: Role, hf: string, gguf: string, inputs: number, outputs: number): Rule[] {
  return [
    weight(role, hf, gguf, [inputs, outputs], [{ kind: 'transpose' }]),
    tensor(role, `${hf}.bias`, `${gguf}.bias`, [outputs]),
  ];
}

function layerNorm(hf: string, gguf: string, size: number): Rule[] {
  const scale = weight('norm', hf, gguf, [size]);
  return [scale, biasOf(scale)];
}

function rules(config: Config): Rule[] {
  const vocabulary = config.size('vocab_size');
  const hidden = config.size('n_embd');
  const inner = config.size('n_inner');
  return [
    weight('embedding', 'transformer.wte', 'token_embd', [vocabulary, hidden]),
    weight('position-embedding', 'transformer.wpe', 'position_embd', [config.size('n_positions'), hidden]),
    ...inLayers('transformer.h', layerNumbers(config, 'n_layer'), [
      ...layerNorm('ln_1', 'attn_norm', hidden),
      ...conv1d('attention-qkv', 'attn.c_attn', 'attn_qkv', hidden, 3 * hidden),
      ...conv1d('attention-output', 'attn.c_proj', 'attn_output', hidden, hidden),
      ...layerNorm('ln_2', 'ffn_norm', hidden),
      ...conv1d('feed-forward', 'mlp.c_fc', 'ffn_up', hidden, inner),
      ...conv1d('feed-forward', 'mlp.c_proj', 'ffn_down', inner, hidden),
    ]),
    ...layerNorm('transformer.ln_f', 'output_norm', hidden),
    optional(weight('head', 'lm_head', 'output', [vocabulary, hidden])),
  ];
}

export const gpt2: Architecture = {
  label: 'GPT-2',
  modelTypes: ['gpt2'],
  className: 'GPT2LMHeadModel',
  gguf: 'gpt2',
  text: {
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    inputsFirst: CONV1D,
    prefixes: [
      ['', 'transformer.'],
      ['model.', 'transformer.'],
    ],
    embedding: 'transformer.wte.weight',
    settings: [
      count('n_layer', 'block_count'),
      count('n_positions', 'context_length', { default: (config) => config.size('n_ctx', 1024) }),
      count('n_embd', 'embedding_length'),
      count('n_inner', 'feed_forward_length', { default: (config) => 4 * config.size('n_embd') }),
      count('n_head', 'attention.head_count'),
      { config: 'layer_norm_epsilon', gguf: 'attention.layer_norm_epsilon', type: 'float32', default: () => 1e-5 },
    ],
    assumes: {
      activation_function: ['gelu_new', 'gelu_pytorch_tanh', 'gelu_fast', 'gelu'],
      scale_attn_weights: [true],
      scale_attn_by_inverse_layer_idx: [false],
    },
    reads: ['n_ctx'],
    drops: [{ pattern: /\.attn\.(masked_)?bias$/, reason: 'attention masks, which the runtime builds itself' }],
    rules,
    // llama.cpp's converter reads the context from this older key.
    fromGguf: ({ settings }) => ({ n_ctx: settings.size('n_positions') }),
  },
  tokenizer: { className: 'GPT2Tokenizer' },
  mlx: {
    rename: (name) => name.replace(/^transformer\./, 'model.'),
    steps: [{ pattern: CONV1D, steps: [{ kind: 'transpose' }] }],
    order: ['c_attn', 'attn.c_proj', 'c_fc', 'mlp.c_proj', 'ln_1', 'ln_2'],
    head: 'none',
    rope: 'none',
    config: (settings) => ({ n_ctx: settings.size('n_positions') }),
  },
};
