import type { Step } from '../tensor/steps.js';
import type { Config } from '../text/config.js';
import { type Architecture, inLayers, layerNumbers, type TensorRule } from './shared/architecture.js';

function tensors(config: Config): TensorRule[] {
  const vocabulary = config.size('vocab_size');
  const hidden = config.size('n_embd');
  const inner = config.size('n_inner');
  // GPT-2 stores its matrices as [inputs, outputs].
  const steps: Step[] = [{ kind: 'transpose' }];
  return [
    { hf: 'transformer.wte.weight', gguf: 'token_embd.weight', shape: [vocabulary, hidden] },
    { hf: 'transformer.wpe.weight', gguf: 'position_embd.weight', shape: [config.size('n_positions'), hidden] },
    ...inLayers('transformer.h', layerNumbers(config, 'n_layer'), [
      { hf: 'ln_1.weight', gguf: 'attn_norm.weight', shape: [hidden] },
      { hf: 'ln_1.bias', gguf: 'attn_norm.bias', shape: [hidden] },
      { hf: 'attn.c_attn.weight', gguf: 'attn_qkv.weight', shape: [hidden, 3 * hidden], steps },
      { hf: 'attn.c_attn.bias', gguf: 'attn_qkv.bias', shape: [3 * hidden] },
      { hf: 'attn.c_proj.weight', gguf: 'attn_output.weight', shape: [hidden, hidden], steps },
      { hf: 'attn.c_proj.bias', gguf: 'attn_output.bias', shape: [hidden] },
      { hf: 'ln_2.weight', gguf: 'ffn_norm.weight', shape: [hidden] },
      { hf: 'ln_2.bias', gguf: 'ffn_norm.bias', shape: [hidden] },
      { hf: 'mlp.c_fc.weight', gguf: 'ffn_up.weight', shape: [hidden, inner], steps },
      { hf: 'mlp.c_fc.bias', gguf: 'ffn_up.bias', shape: [inner] },
      { hf: 'mlp.c_proj.weight', gguf: 'ffn_down.weight', shape: [inner, hidden], steps },
      { hf: 'mlp.c_proj.bias', gguf: 'ffn_down.bias', shape: [hidden] },
    ]),
    { hf: 'transformer.ln_f.weight', gguf: 'output_norm.weight', shape: [hidden] },
    { hf: 'transformer.ln_f.bias', gguf: 'output_norm.bias', shape: [hidden] },
    { hf: 'lm_head.weight', gguf: 'output.weight', shape: [vocabulary, hidden], optional: true },
  ];
}

const CONV1D = /\.c_(attn|proj|fc)\.weight$/;

export const gpt2: Architecture = {
  label: 'GPT-2',
  modelTypes: ['gpt2'],
  className: 'GPT2LMHeadModel',
  gguf: 'gpt2',
  prefixes: [
    ['', 'transformer.'],
    ['model.', 'transformer.'],
  ],
  mlx: {
    rename: (name) => name.replace(/^transformer\./, 'model.'),
    steps: [{ pattern: CONV1D, steps: [{ kind: 'transpose' }] }],
    order: ['c_attn', 'attn.c_proj', 'c_fc', 'mlp.c_proj', 'ln_1', 'ln_2'],
    isAlwaysTied: true,
    rope: 'none',
    config: (settings) => ({ n_ctx: settings.size('n_positions') }),
  },
  conv1d: CONV1D,
  embedding: 'transformer.wte.weight',
  head: 'lm_head.weight',
  tiedByDefault: true,
  settings: [
    { config: 'n_layer', gguf: 'block_count', type: 'uint32' },
    { config: 'n_positions', gguf: 'context_length', type: 'uint32', default: (config) => config.size('n_ctx', 1024) },
    { config: 'n_embd', gguf: 'embedding_length', type: 'uint32' },
    { config: 'n_inner', gguf: 'feed_forward_length', type: 'uint32', default: (config) => 4 * config.size('n_embd') },
    { config: 'n_head', gguf: 'attention.head_count', type: 'uint32' },
    { config: 'layer_norm_epsilon', gguf: 'attention.layer_norm_epsilon', type: 'float32', default: () => 1e-5 },
  ],
  assumes: {
    activation_function: ['gelu_new', 'gelu_pytorch_tanh', 'gelu_fast', 'gelu'],
    scale_attn_weights: [true],
    scale_attn_by_inverse_layer_idx: [false],
  },
  reads: ['n_ctx'],
  drops: [{ pattern: /\.attn\.(masked_)?bias$/, reason: 'attention masks, which the runtime builds itself' }],
  tensors,
  // llama.cpp's converter reads the context from this older key.
  fromGguf: ({ settings }) => ({ n_ctx: settings.size('n_positions') }),
};
