// Small random models in Hugging Face's layout, for the demo, the tests and the benchmark.
import fs from 'node:fs';
import { floatBytes, normalSource } from './random.js';
import { writeJson, writeShards } from './safetensors.js';

const TOKENS = 300;

export function llamaConfig(overrides = {}) {
  return {
    architectures: ['LlamaForCausalLM'],
    model_type: 'llama',
    hidden_size: 256,
    intermediate_size: 512,
    num_hidden_layers: 2,
    num_attention_heads: 4,
    num_key_value_heads: 2,
    vocab_size: TOKENS,
    max_position_embeddings: 2048,
    rms_norm_eps: 1e-5,
    rope_theta: 10000,
    tie_word_embeddings: false,
    torch_dtype: 'bfloat16',
    ...overrides,
  };
}

const inEachLayer = (prefix, count, shapes) =>
  Array.from({ length: count }, (_, layer) =>
    Object.entries(shapes).map(([name, shape]) => [`${prefix}.${layer}.${name}`, shape]),
  ).flat();

/** Pairs of name and shape. */
export function llamaShapes(config) {
  const { hidden_size: hidden, intermediate_size: inner, vocab_size: vocabulary } = config;
  const headSize = config.head_dim ?? hidden / config.num_attention_heads;
  const queries = headSize * config.num_attention_heads;
  const keys = headSize * config.num_key_value_heads;
  return [
    ['model.embed_tokens.weight', [vocabulary, hidden]],
    ...inEachLayer('model.layers', config.num_hidden_layers, {
      'self_attn.q_proj.weight': [queries, hidden],
      'self_attn.k_proj.weight': [keys, hidden],
      'self_attn.v_proj.weight': [keys, hidden],
      'self_attn.o_proj.weight': [hidden, queries],
      'mlp.gate_proj.weight': [inner, hidden],
      'mlp.up_proj.weight': [inner, hidden],
      'mlp.down_proj.weight': [hidden, inner],
      'input_layernorm.weight': [hidden],
      'post_attention_layernorm.weight': [hidden],
    }),
    ['model.norm.weight', [hidden]],
    ...(config.tie_word_embeddings ? [] : [['lm_head.weight', [vocabulary, hidden]]]),
  ];
}

export function gpt2Config(overrides = {}) {
  const sizes = { n_embd: 256, n_head: 4, n_layer: 2, n_positions: 64, n_ctx: 64, vocab_size: TOKENS };
  return { architectures: ['GPT2LMHeadModel'], model_type: 'gpt2', layer_norm_epsilon: 1e-5, ...sizes, ...overrides };
}

export function gpt2Shapes(config) {
  const { n_embd: hidden, n_inner: inner = 4 * hidden } = config;
  const withBias = (name, shape) => ({ [`${name}.weight`]: shape, [`${name}.bias`]: [shape.at(-1)] });
  return [
    ['transformer.wte.weight', [config.vocab_size, hidden]],
    ['transformer.wpe.weight', [config.n_positions, hidden]],
    ...inEachLayer('transformer.h', config.n_layer, {
      ...withBias('ln_1', [hidden]),
      ...withBias('attn.c_attn', [hidden, 3 * hidden]),
      ...withBias('attn.c_proj', [hidden, hidden]),
      ...withBias('ln_2', [hidden]),
      ...withBias('mlp.c_fc', [hidden, inner]),
      ...withBias('mlp.c_proj', [inner, hidden]),
    }),
    ...Object.entries(withBias('transformer.ln_f', [hidden])),
  ];
}

export const valueCount = (shape) => shape.reduce((product, size) => product * size, 1);

/** Norms lie around one, and all else around zero. */
export function randomTensors(shapes, dtype = 'BF16') {
  return shapes.map(([name, shape], seed) => {
    const values = normalSource(seed)(new Float32Array(valueCount(shape)), 0.05);
    const isNorm = /(norm|ln_.)\.weight$/.test(name);
    return { name, dtype, shape, data: floatBytes(isNorm ? values.map((value) => 1 + value) : values, dtype) };
  });
}

/** A byte-level BPE of 300 tokens: the bytes, a space before each of 43 letters, and an end token. */
export function writeTokenizer(folder) {
  let nextSpare = 256;
  const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const bytes = Array.from({ length: 256 }, (_, byte) => String.fromCodePoint(isPrintable(byte) ? byte : nextSpare++));
  const merges = [...'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQ'].map((letter) => [bytes[32], letter]);
  const tokens = [...bytes, ...merges.map((pair) => pair.join(''))];
  const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true };
  const end = '<|endoftext|>';
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special: true };
  writeJson(folder, 'tokenizer.json', {
    version: '1.0',
    added_tokens: [{ id: tokens.length, content: end, ...flags }],
    pre_tokenizer: byteLevel,
    decoder: byteLevel,
    model: { type: 'BPE', vocab: Object.fromEntries(tokens.map((token, id) => [token, id])), merges },
  });
  writeJson(folder, 'tokenizer_config.json', {
    tokenizer_class: 'PreTrainedTokenizerFast',
    bos_token: end,
    eos_token: end,
  });
}

export function writeModel(folder, config, tensors, shards = 1) {
  fs.mkdirSync(folder, { recursive: true });
  writeJson(folder, 'config.json', config);
  writeTokenizer(folder);
  writeShards(folder, tensors, shards);
  return folder;
}
