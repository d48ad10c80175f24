// The projector of Gemma 4: layers like those of its language model, and the mean of each square of patches.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { gemma4 } from '../gemma4.js';
import type { GgufExtra, MetadataEntry, ShapeFinder } from '../shared/architecture.js';
import { evenHeadSize, headNorms, plainAttention } from '../shared/attention.js';
import { norms } from '../shared/decoder.js';
import { type Rule, ruleName, tensor, under, weight, withNames } from '../shared/rules.js';
import {
  COLOURS,
  epsilonSetting,
  feedForwardMatrices,
  fixedRopeBase,
  inTowerLayers,
  type Projector,
  TEXT_WIDTH,
  towerSettings,
} from './projector.js';

const LAYER_NORMS = {
  input_layernorm: 'ln1',
  post_attention_layernorm: 'attn_post_norm',
  pre_feedforward_layernorm: 'ln2',
  post_feedforward_layernorm: 'ffn_post_norm',
};

const BOUNDS = ['input_min', 'input_max', 'output_min', 'output_max'];

/** Each matrix lies within a module that may clip what it takes and gives. */
function clippable(config: Config, matrix: Rule): Rule[] {
  const inGguf = (name: string): string => name.replace('attn_output', 'attn_out');
  const inner = withNames(matrix, (name) => name.replace(/weight$/, 'linear.weight'), inGguf);
  if (!config.flag('use_clipped_linears', false)) return [inner];
  const asVector: Step[] = [{ kind: 'add-axis', axis: 0 }];
  const bounds = BOUNDS.map((bound) => tensor('bound', bound, bound, [], asVector));
  const moduleOf = (name = ''): string => name.replace(/weight$/, '');
  return [inner, ...under(moduleOf(ruleName(matrix)), moduleOf(inner.gguf.written.names[0]), bounds)];
}

/** transformers takes a patch as a row with its colours last, and llama.cpp as a convolution with them first. */
function patchEmbedding(config: Config): Rule {
  const side = config.size('patch_size');
  const steps: Step[] = [
    { kind: 'unflatten', axis: 1, count: side },
    { kind: 'unflatten', axis: 2, count: side },
    { kind: 'permute', axes: [0, 3, 1, 2] },
  ];
  return weight('convolution', 'input_proj', 'patch_embd', [config.size('hidden_size'), side * side * COLOURS], steps);
}

function rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const matrices = [
    ...plainAttention(config),
    ...feedForwardMatrices(config, { gate: 'mlp.gate_proj', up: 'mlp.up_proj', down: 'mlp.down_proj' }),
  ];
  const layer = [
    ...norms(config, LAYER_NORMS),
    ...headNorms(config),
    ...matrices.flatMap((matrix) => clippable(config, matrix)),
  ];
  // A table for the rows of patches, and one for their columns.
  const positions = [2, config.size('position_embedding_size'), hidden];
  const standardizing = ['std_bias', 'std_scale'].map((name) => tensor('norm', name, `v.${name}`, [hidden]));
  const projection = [config.size(TEXT_WIDTH), hidden];
  return [
    ...under('model.vision_tower.patch_embedder.', 'v.', [
      patchEmbedding(config),
      tensor('position-embedding', 'position_embedding_table', 'position_embd.weight', positions),
    ]),
    ...inTowerLayers(config, 'model.vision_tower.encoder.layers', layer),
    ...under('model.vision_tower.', '', config.flag('standardize', false) ? standardizing : []),
    weight('projection', 'model.embed_vision.embedding_projection', 'mm.input_projection', projection),
  ];
}

const KEY_HEADS = 'vision.attention.head_count_kv';
const HEAD_SIZE = 'vision.attention.head_dim';
const POOLING = 'vision.projector.scale_factor';
const USUAL_POOLING = 3;
/** llama.cpp demands a size, though pictures have any. */
const NOMINAL_SIZE = 224;

function extras(config: Config): GgufExtra[] {
  const unlessUsual = (gguf: string, key: string, usual: number): MetadataEntry[] =>
    config.size(key) === usual ? [] : [[gguf, 'uint32', config.size(key)]];
  const metadata: MetadataEntry[] = [
    ['vision.image_size', 'uint32', NOMINAL_SIZE],
    ['use_gelu', 'bool', true],
    ...unlessUsual(KEY_HEADS, 'num_key_value_heads', config.size('num_attention_heads')),
    ...unlessUsual(HEAD_SIZE, 'head_dim', evenHeadSize(config)),
    ...unlessUsual(POOLING, 'pooling_kernel_size', USUAL_POOLING),
  ];
  return [{ metadata }];
}

function impliedSettings(stored: Config, shapeOf: ShapeFinder): JsonObject {
  const heads = stored.size('vision.attention.head_count');
  return {
    num_key_value_heads: stored.size(KEY_HEADS, heads),
    head_dim: stored.size(HEAD_SIZE, Math.floor(stored.size('vision.embedding_length') / heads)),
    pooling_kernel_size: stored.size(POOLING, USUAL_POOLING),
    position_embedding_size: shapeOf('v.position_embd.weight')?.[1],
    use_clipped_linears: shapeOf('v.blk.0.attn_q.input_min') !== undefined,
    standardize: shapeOf('v.std_bias') !== undefined,
  };
}

const TOKENS = { boi: '<|image>', eoi: '<image|>', image: '<|image|>' };

export const gemma4Projector: Projector = {
  label: 'Gemma 4',
  type: 'gemma4v',
  // The same file may hold an audio encoder, of another type.
  typeKey: 'vision.projector_type',
  prefixes: [['', 'model.']],
  drops: [{ pattern: /^(mm\.)?a\./, reason: 'the audio encoder, which is not converted' }],
  defaults: {
    hidden_size: 768,
    intermediate_size: 3072,
    num_hidden_layers: 16,
    num_attention_heads: 12,
    num_key_value_heads: 12,
    head_dim: 64,
    rms_norm_eps: 1e-6,
    patch_size: 16,
    pooling_kernel_size: USUAL_POOLING,
    position_embedding_size: 10_240,
  },
  settings: [...towerSettings(), epsilonSetting('rms_norm_eps')],
  assumes: { ...fixedRopeBase(100), hidden_activation: ['gelu_pytorch_tanh'], attention_bias: [false] },
  // transformers' tower reads none of the last three.
  reads: ['use_clipped_linears', 'standardize', 'max_position_embeddings', 'global_head_dim', 'default_output_length'],
  rules,
  extras,
  impliedSettings,
  images: {
    mean: [0, 0, 0],
    std: [1, 1, 1],
    fromGguf: (_, config) => ({
      images: {
        image_processor_type: 'Gemma4ImageProcessor',
        patch_size: config.size('patch_size'),
        pooling_kernel_size: config.size('pooling_kernel_size'),
      },
      processor: { processor_class: 'Gemma4Processor' },
    }),
  },
  whole: {
    modelTypes: ['gemma4'],
    className: 'Gemma4ForConditionalGeneration',
    families: [gemma4],
    textName: (name) => name.replace(/^model\./, 'model.language_model.'),
    tokens: { boi_token_id: TOKENS.boi, eoi_token_id: TOKENS.eoi, image_token_id: TOKENS.image },
    namedTokens: {
      boi_token: TOKENS.boi,
      eoi_token: TOKENS.eoi,
      image_token: TOKENS.image,
      boa_token: '<|audio>',
      eoa_token: '<audio|>',
      audio_token: '<|audio|>',
    },
    config: { audio_config: null },
  },
};
