// The projectors that are built on SigLIP's encoder: that of Idefics3 and SmolVLM, and that of Gemma 3.

import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { gemma3 } from '../gemma3.js';
import { llama } from '../llama.js';
import { type GgufExtra, ignoredSetting, type ShapeFinder } from '../shared/architecture.js';
import { norms, PLUS_ONE } from '../shared/decoder.js';
import { type Rule, tensor, under, weight } from '../shared/rules.js';
import {
  activationExtra,
  activationFromGguf,
  biased,
  COLOURS,
  epsilonSetting,
  feedForwardFromGguf,
  feedForwardMatrices,
  HALVES,
  inTowerLayers,
  type Projector,
  patchShape,
  squareMatrix,
  squareSide,
  TEXT_WIDTH,
  towerSettings,
  visionCount,
} from './projector.js';

const SCALE_FACTOR = 'projector.scale_factor';

function patchesPerSide(config: Config): number {
  return Math.floor(config.size('image_size') / config.size('patch_size'));
}

function encoder(config: Config, prefix: string): Rule[] {
  const positions = [patchesPerSide(config) ** 2, config.size('hidden_size')];
  const layer = biased([
    ...norms(config, { layer_norm1: 'ln1', layer_norm2: 'ln2' }),
    squareMatrix(config, 'attention-q', 'self_attn.q_proj', 'attn_q'),
    squareMatrix(config, 'attention-k', 'self_attn.k_proj', 'attn_k'),
    squareMatrix(config, 'attention-v', 'self_attn.v_proj', 'attn_v'),
    squareMatrix(config, 'attention-output', 'self_attn.out_proj', 'attn_out'),
    ...feedForwardMatrices(config, { up: 'mlp.fc1', down: 'mlp.fc2' }),
  ]);
  return under(prefix, '', [
    ...biased([weight('convolution', 'embeddings.patch_embedding', 'v.patch_embd', patchShape(config))]),
    weight('position-embedding', 'embeddings.position_embedding', 'v.position_embd', positions),
    ...inTowerLayers(config, 'encoder.layers', layer),
    ...biased(norms(config, { post_layernorm: 'v.post_ln' })),
  ]);
}

const DEFAULTS = {
  intermediate_size: 3072,
  num_hidden_layers: 12,
  image_size: 224,
  hidden_act: 'gelu_pytorch_tanh',
  layer_norm_eps: 1e-6,
};

const SETTINGS = [...towerSettings(), visionCount('image_size', 'image_size'), epsilonSetting('layer_norm_eps')];

function encoderFromGguf(stored: Config, shapeOf: ShapeFinder): JsonObject {
  return { ...activationFromGguf(stored), ...feedForwardFromGguf(stored, shapeOf) };
}

const embeddingType = (name: string): string | undefined =>
  /^v\.(patch|position)_embd/.test(name) ? 'F32' : undefined;

// Idefics3 cuts a picture into tiles, and joins the patches of each square into one token.

const LONGEST_EDGE = 'vision.preproc_image_size';

function idefics3Rules(config: Config): Rule[] {
  const shape = [config.size(TEXT_WIDTH), config.size('hidden_size') * config.size('scale_factor') ** 2];
  return [
    ...encoder(config, 'model.vision_model.'),
    weight('projection', 'model.connector.modality_projection.proj', 'mm.model.fc', shape),
  ];
}

function tilingExtras(processor: Config, config: Config): GgufExtra[] {
  const longestEdge = processor.section('size').size('longest_edge', config.size('image_size'));
  const isTiled = processor.flag('do_image_splitting', true);
  return [
    { metadata: [[LONGEST_EDGE, 'uint32', longestEdge]] },
    isTiled ? {} : ignoredSetting('llama.cpp cuts each picture into tiles, although do_image_splitting is off.'),
  ];
}

export const idefics3Projector: Projector = {
  label: 'Idefics3',
  type: 'idefics3',
  prefixes: [['', 'model.']],
  outerKeys: ['scale_factor'],
  defaults: { ...DEFAULTS, hidden_size: 1152, num_attention_heads: 16, patch_size: 32, scale_factor: 2 },
  settings: [...SETTINGS, visionCount('scale_factor', SCALE_FACTOR)],
  assumes: { num_channels: [COLOURS] },
  // SmolVLM's configs repeat the processor's sizes.
  reads: ['size', 'max_image_size', 'use_base_siglip'],
  rules: idefics3Rules,
  extras: (config) => [activationExtra(config)],
  typeOf: embeddingType,
  impliedSettings: encoderFromGguf,
  images: {
    mean: HALVES,
    std: HALVES,
    extras: tilingExtras,
    fromGguf: (stored, config) => ({
      images: {
        image_processor_type: 'Idefics3ImageProcessor',
        size: { longest_edge: stored.size(LONGEST_EDGE, config.size('image_size')) },
        max_image_size: { longest_edge: config.size('image_size') },
      },
      processor: {
        processor_class: 'Idefics3Processor',
        image_seq_len: Math.floor(patchesPerSide(config) / config.size('scale_factor')) ** 2,
      },
    }),
  },
  whole: {
    modelTypes: ['idefics3', 'smolvlm'],
    className: 'Idefics3ForConditionalGeneration',
    families: [llama],
    textName: (name) => name.replace(/^model\./, 'model.text_model.'),
    tokens: { image_token_id: '<image>' },
    // The default is an id of Llama 3's.
    config: { pad_token_id: null },
  },
};

// Gemma 3 takes the mean of the patches in each square.

const USUAL_POOLING = 4;
const GEMMA_PROJECTION = 'mm.input_projection.weight';
const GEMMA_TOKENS = { boi: '<start_of_image>', eoi: '<end_of_image>', image: '<image_soft_token>' };

function gemma3Rules(config: Config): Rule[] {
  const shape = [config.size('hidden_size'), config.size(TEXT_WIDTH)];
  return [
    ...encoder(config, 'vision_tower.vision_model.'),
    ...norms(config, { 'multi_modal_projector.mm_soft_emb_norm': 'mm.soft_emb_norm' }, PLUS_ONE),
    tensor('projection', 'multi_modal_projector.mm_input_projection_weight', GEMMA_PROJECTION, shape),
  ];
}

function poolingExtra(config: Config): GgufExtra {
  const pooling = patchesPerSide(config) / squareSide(config, 'mm_tokens_per_image');
  if (!Number.isInteger(pooling))
    throw config.fault('mm_tokens_per_image', "a square that divides a picture's patches");
  return pooling === USUAL_POOLING ? {} : { metadata: [[`vision.${SCALE_FACTOR}`, 'uint32', pooling]] };
}

function gemma3FromGguf(stored: Config, shapeOf: ShapeFinder): JsonObject {
  const pooledSide = stored.size('vision.patch_size') * stored.size(`vision.${SCALE_FACTOR}`, USUAL_POOLING);
  return {
    ...encoderFromGguf(stored, shapeOf),
    mm_tokens_per_image: Math.floor(stored.size('vision.image_size') / pooledSide) ** 2,
    vision_use_head: false,
  };
}

export const gemma3Projector: Projector = {
  label: 'Gemma 3',
  type: 'gemma3',
  // transformers 5 saves the tower without its inner name.
  prefixes: [
    ['model.', ''],
    ['vision_tower.', 'vision_tower.vision_model.'],
    ['model.vision_tower.', 'vision_tower.vision_model.'],
  ],
  outerKeys: ['mm_tokens_per_image'],
  drops: [
    { pattern: /vision_tower\.(vision_model\.)?head\./, reason: "SigLIP's pooling head, which Gemma never runs" },
  ],
  defaults: { ...DEFAULTS, hidden_size: 768, num_attention_heads: 12, patch_size: 16, mm_tokens_per_image: 256 },
  settings: SETTINGS,
  assumes: { num_channels: [COLOURS] },
  reads: ['vision_use_head'],
  rules: gemma3Rules,
  extras: (config) => [activationExtra(config), poolingExtra(config)],
  // llama.cpp transposes the projection as it runs, which not every back end does in BF16.
  typeOf: (name, fileType) => (name === GEMMA_PROJECTION && fileType === 'BF16' ? 'F16' : embeddingType(name)),
  impliedSettings: gemma3FromGguf,
  images: {
    mean: HALVES,
    std: HALVES,
    extras: (processor) =>
      processor.flag('do_pan_and_scan', false)
        ? [ignoredSetting('llama.cpp takes each picture whole, although do_pan_and_scan is on.')]
        : [],
    fromGguf: (_, config) => ({
      images: {
        image_processor_type: 'Gemma3ImageProcessor',
        size: { height: config.size('image_size'), width: config.size('image_size') },
      },
      processor: { processor_class: 'Gemma3Processor', image_seq_length: config.size('mm_tokens_per_image') },
    }),
  },
  whole: {
    modelTypes: ['gemma3'],
    className: 'Gemma3ForConditionalGeneration',
    families: [gemma3],
    textName: (name) => `language_model.${name}`,
    tokens: {
      boi_token_index: GEMMA_TOKENS.boi,
      eoi_token_index: GEMMA_TOKENS.eoi,
      image_token_index: GEMMA_TOKENS.image,
    },
    namedTokens: { boi_token: GEMMA_TOKENS.boi, eoi_token: GEMMA_TOKENS.eoi, image_token: GEMMA_TOKENS.image },
  },
};
