// Qwen3.5-MoE's layers, with hyper-connections in place of norms, sparse attention, and embeddings of hashed n-grams.

import { WeightsmithError } from '../errors.js';
import type { Step } from '../tensor/steps.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { mtpRules, multimodalExtras, multimodalFromGguf, qwen35, qwen35Moe } from './qwen35.js';
import type { Architecture, GgufExtra, MetadataEntry } from './shared/architecture.js';
import { normedAttention } from './shared/attention.js';
import { count, outerRules, PLUS_ONE, VISION_TOWER } from './shared/decoder.js';
import { gatedSharedExpert, routedExperts } from './shared/experts.js';
import { inEachLayer } from './shared/layers.js';
import { layerTypesFromGguf, linearAttention, linearLayers, recurrentBlocks } from './shared/linear-attention.js';
import {
  boundedCount,
  type Form,
  integersInMetadata,
  joined,
  type Rule,
  sideOf,
  split,
  under,
  weight,
} from './shared/rules.js';

const GGUF_NAME = 'qwen4exp';

// Hyper-connections carry several copies of the hidden state, which each module mixes and is added back to.

function streamsWidth(config: Config): number {
  if (config.size('hc_count') < 2) throw config.fault('hc_count', 'two or more');
  return config.size('hc_count') * config.size('hidden_size');
}

function mixer(config: Config): Record<'norm' | 'down' | 'up', Rule> {
  const width = streamsWidth(config);
  const rank = config.size('hc_lowrank');
  return {
    norm: weight('norm', 'hc_norm', 'norm', [width], PLUS_ONE),
    down: weight('projection', 'input_mix_weight_down', 'down', [rank, width]),
    up: weight('projection', 'input_mix_weight_up', 'up', [width, rank]),
  };
}

function hyperConnection(config: Config): Rule[] {
  const { norm, down, up } = mixer(config);
  const inject = weight('projection', 'block_inject_weight', 'inject', [config.size('hc_count'), streamsWidth(config)]);
  return [norm, joined('projection', 'down_inject.weight', [down, inject]), up];
}

// The indexer chooses the blocks of tokens that attention sees.

const RATIOS_KEY = 'attention.compress_ratios';
const USUAL_RATIO = 4;

function indexer(config: Config): Rule[] {
  const size = config.size('indexer_head_dim');
  const queries = config.size('indexer_n_heads') * size;
  const whole = weight('projection', 'index_qk_proj', '', [queries + size, config.size('hidden_size')]);
  return under('self_attn.indexer.', 'indexer.', [
    split(whole, [{ kind: 'split', axis: 0, sizes: [queries, size] }], { gguf: ['q_proj.weight', 'k_proj.weight'] }),
    weight('norm', 'q_layernorm', 'q_norm', [size], PLUS_ONE),
    weight('norm', 'k_layernorm', 'k_norm', [size], PLUS_ONE),
  ]);
}

function compressionExtra(config: Config): GgufExtra {
  const ratio = config.size('indexer_compress_ratio');
  if (ratio === 1 || config.size('indexer_budget') % ratio !== 0) {
    throw config.fault('indexer_compress_ratio', 'a number above one that divides indexer_budget');
  }
  return { metadata: [[RATIOS_KEY, 'int32', recurrentBlocks(config).map((isLinear) => (isLinear ? 0 : ratio))]] };
}

/** llama.cpp's converter writes only zeros for a config that transformers has saved. Left unread, they are warned of. */
function compressionFromGguf(stored: Config): number {
  const ratios = stored.values[RATIOS_KEY];
  return Array.isArray(ratios) && ratios.some(Boolean)
    ? (stored.numbers(RATIOS_KEY).find(Boolean) as number)
    : USUAL_RATIO;
}

// One layer adds embeddings of the last few tokens. Each head hashes them into its own rows of one table.

const TABLE = 'per_layer_token_embd.weight';
const USUAL_PADDING = 128;
const USUAL_PARTS = 512;
/** llama.cpp's limits. */
const MAX_NGRAM = 8;
const MAX_HEADS = 64;

/** config.json counts it from one. */
function ngramLayer(config: Config): number | undefined {
  const [id, another] = new Set(config.numbers('ple_layer_ids', []));
  if (id === undefined) return undefined;
  if (another !== undefined) {
    const found = `${config.location} has several ple_layer_ids`;
    throw new WeightsmithError('unsupported', `${found}, but a GGUF has room for the n-grams of one layer.`);
  }
  if (!linearLayers(config)[id - 1]) throw config.fault('ple_layer_ids', 'the number of a layer with linear attention');
  return id - 1;
}

function ngramHeads(config: Config): number {
  const size = config.size('ngram_size');
  if (size < 2 || size > MAX_NGRAM) throw config.fault('ngram_size', `from 2 to ${MAX_NGRAM}`);
  const heads = (size - 1) * config.size('heads_per_ngram');
  if (heads <= MAX_HEADS && config.size('hidden_size') % heads === 0) return heads;
  throw config.fault('heads_per_ngram', `at most ${MAX_HEADS} heads in all, among which hidden_size divides`);
}

function isPrime(number: number): boolean {
  for (let divisor = 2; divisor * divisor <= number; divisor++) if (number % divisor === 0) return false;
  return number > 1;
}

const paddedTo = (rows: number, multiple: number): number => Math.ceil(rows / multiple) * multiple;

/** The heads have as many rows as the first primes from the base on. */
function tableRows(config: Config): number {
  let rows = 0;
  let candidate = config.size('ngram_vocab_size_base');
  for (let left = ngramHeads(config); left > 0; left--) {
    while (!isPrime(candidate)) candidate++;
    rows += candidate++;
  }
  return paddedTo(rows, config.size('make_ngram_vocab_size_divisible_by'));
}

/** Stored in parts as torch.chunk cuts it: the last may be shorter. */
function ngramTable(config: Config): Rule {
  const rows = tableRows(config);
  const most = Math.ceil(rows / boundedCount(config, 'split_ngram_parts'));
  const sizes = Array.from({ length: Math.ceil(rows / most) }, (_, part) => Math.min(most, rows - part * most));
  const steps: Step[] = [{ kind: 'concatenate', axis: 0, sizes }];
  const parts: Form = { names: sizes.map((_, part) => `ngram_embedding.shard_${part}.weight`) };
  const hf = sideOf(parts, { names: ['ngram_embedding.weight'], steps });
  const shapes = sizes.map((size) => [size, config.size('hidden_size') / ngramHeads(config)]);
  return { role: 'embedding', shapes, hf, gguf: sideOf({ names: [TABLE], steps }), mlx: hf };
}

function ngramRules(config: Config): Rule[] {
  const layer = ngramLayer(config);
  if (layer === undefined) return [];
  const hidden = config.size('hidden_size');
  const width = streamsWidth(config);
  const kernel = [width, 1, config.size('ple_conv_kernel_size')];
  const normNames = ['norm_key', 'norm_query', 'norm_conv'];
  return [
    ...under(`model.layers.${layer}.ple.`, `blk.${layer}.ple_`, [
      weight('projection', 'key_proj', 'key', [width, hidden]),
      weight('projection', 'value_proj', 'value', [hidden, hidden]),
      ...normNames.map((name) => weight('norm', name, name, [width], PLUS_ONE)),
      weight('convolution', 'conv1d', 'conv1d', kernel, [{ kind: 'drop-axis', axis: 1 }]),
    ]),
    ...under(`model.layers.${layer}.ple.ple_embedding.`, '', [
      integersInMetadata('layer_multipliers', `${GGUF_NAME}.ple.layer_multipliers`, config.size('ngram_size')),
      integersInMetadata('ngram_heads_offsets', `${GGUF_NAME}.ple.head_offsets`, ngramHeads(config)),
      integersInMetadata('ngram_heads_vocab_sizes', `${GGUF_NAME}.ple.head_vocab_sizes`, ngramHeads(config)),
      ngramTable(config),
    ]),
  ];
}

function ngramExtra(config: Config): GgufExtra {
  const layer = ngramLayer(config);
  if (layer === undefined) return {};
  // An n-gram does not reach back past this token. Of several, transformers takes the first.
  const [end] = [config.get('eos_token_id')].flat();
  const metadata: MetadataEntry[] = [
    ['ple.layers', 'int32', [layer]],
    ['ple.ngram_size', 'uint32', config.size('ngram_size')],
    ['ple.heads_per_ngram', 'uint32', config.size('heads_per_ngram')],
    ['ple.conv_kernel', 'uint32', config.size('ple_conv_kernel_size')],
    ['ple.eos_token_id', 'uint32', config.with({ eos_token_id: end }).number('eos_token_id')],
    ['embedding_length_per_layer_input', 'uint32', config.size('hidden_size') / ngramHeads(config)],
  ];
  if (config.has('image_token_id')) metadata.push(['ple.image_token_id', 'uint32', config.size('image_token_id')]);
  return { metadata };
}

function ngramsFromGguf(stored: Config, tableShape: readonly number[] = []): JsonObject {
  const layers = stored.numbers('ple.layers', []);
  if (layers.length === 0) return { ple_layer_ids: [] };
  const headRows = stored.numbers('ple.head_vocab_sizes');
  // These two become tensors. Reading them here says that they have a place.
  for (const key of ['ple.layer_multipliers', 'ple.head_offsets']) stored.numbers(key);
  const used = headRows.reduce((sum, each) => sum + each, 0);
  const [rows = paddedTo(used, USUAL_PADDING)] = tableShape;
  const heads = stored.size('embedding_length') / stored.size('embedding_length_per_layer_input');
  if (heads !== headRows.length) throw stored.fault('ple.head_vocab_sizes', `${heads} sizes`);
  return {
    ple_layer_ids: layers.map((layer) => layer + 1),
    ple_conv_kernel_size: stored.size('ple.conv_kernel'),
    ngram_size: stored.size('ple.ngram_size'),
    heads_per_ngram: stored.size('ple.heads_per_ngram'),
    ngram_vocab_size_base: headRows[0],
    // A GGUF states neither how the table was padded nor how it was cut. A small one stays whole.
    make_ngram_vocab_size_divisible_by: rows === paddedTo(used, USUAL_PADDING) ? USUAL_PADDING : rows,
    split_ngram_parts: rows >= USUAL_PARTS ** 2 ? USUAL_PARTS : 1,
    eos_token_id: stored.number('ple.eos_token_id'),
    image_token_id: stored.get('ple.image_token_id'),
  };
}

/** What the layers for multi-token prediction share. llama.cpp projects the embedding and the state as one vector. */
function sharedByMtp(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const halves = sideOf({ names: ['fc_embedding.weight', 'fc_hidden.weight'] });
  const whole = sideOf({
    names: ['eh_proj.weight'],
    steps: [{ kind: 'concatenate', axis: 1, sizes: [hidden, hidden] }],
  });
  const square = [hidden, hidden];
  return [
    { role: 'projection', shapes: [square, square], hf: halves, gguf: whole, mlx: halves },
    weight('norm', 'pre_fc_norm_embedding', 'enorm', [hidden], PLUS_ONE),
    weight('norm', 'pre_fc_norm_hidden', 'hnorm', [streamsWidth(config)], PLUS_ONE),
    ...under('hyper_connection_mixer.', 'hc_head_', Object.values(mixer(config))),
  ];
}

function rules(config: Config): Rule[] {
  const common = [
    ...under('attn_hyper_connection.', 'hc_attn_', hyperConnection(config)),
    ...under('mlp_hyper_connection.', 'hc_ffn_', hyperConnection(config)),
    ...routedExperts(config),
    ...gatedSharedExpert(config),
  ];
  const fullLayer = [...normedAttention(config, PLUS_ONE, { gated: true }), ...indexer(config), ...common];
  const linearLayer = [...linearAttention(config, { merged: true }), ...common];
  const linear = linearLayers(config);
  return [
    ...outerRules(config).filter(({ role }) => role !== 'norm'),
    ...under('model.hyper_connection_mixer.', 'output_hc_', Object.values(mixer(config))),
    ...inEachLayer(config, (layer) => (linear[layer] ? linearLayer : fullLayer)),
    ...ngramRules(config),
    ...mtpRules(config, sharedByMtp(config), fullLayer),
  ];
}

/** Qwen3.8-Flash-Next. */
export const qwen4Exp: Architecture = {
  label: 'Qwen4-Exp',
  modelTypes: ['qwen4_exp', 'qwen4_exp_text'],
  className: 'Qwen4ExpForCausalLM',
  gguf: GGUF_NAME,
  text: {
    ...qwen35Moe.text,
    unadaptable: /^per_layer_token_embd\./,
    defaults: {
      ...qwen35Moe.text.defaults,
      num_experts: 512,
      num_experts_per_tok: 10,
      partial_rotary_factor: 1,
      output_gate_type: 'silu',
      hc_count: 4,
      hc_lowrank: 320,
      ngram_size: 3,
      heads_per_ngram: 8,
      ple_conv_kernel_size: 4,
      ngram_vocab_size_base: 20_000_000,
      make_ngram_vocab_size_divisible_by: USUAL_PADDING,
      split_ngram_parts: USUAL_PARTS,
    },
    settings: [
      ...qwen35Moe.text.settings,
      count('hc_count', 'hyper_connection.count'),
      count('hc_lowrank', 'hyper_connection.low_rank'),
      count('indexer_n_heads', 'attention.indexer.head_count'),
      count('indexer_head_dim', 'attention.indexer.key_length'),
      count('indexer_budget', 'attention.indexer.top_k'),
    ],
    assumes: {
      ...qwen35.text.assumes,
      output_gate_type: ['sigmoid'],
      norm_topk_prob: [true],
      indexer_kv_heads: [1],
      ple_embed_dim: (config) => [config.size('hidden_size')],
    },
    layoutKeys: ['attention_bias', 'indexer_kv_heads', 'ple_embed_dim'],
    reads: [...(qwen35.text.reads ?? []), 'indexer_compress_ratio', 'ple_layer_ids', 'number_of_conv_states', 'seed'],
    rules,
    extras: (config) => [...multimodalExtras(config), compressionExtra(config), ngramExtra(config)],
    impliedSettings: (stored, shapeOf) => ({
      ...layerTypesFromGguf(stored),
      ...ngramsFromGguf(stored, shapeOf(TABLE)),
      output_gate_type: 'sigmoid',
      indexer_compress_ratio: compressionFromGguf(stored),
    }),
    fromGguf: multimodalFromGguf,
  },
  mtp: qwen35.mtp,
  tokenizer: qwen35.tokenizer,
  vision: VISION_TOWER,
};
