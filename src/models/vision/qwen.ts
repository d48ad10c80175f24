// The projectors of Qwen2.5-VL, and of Qwen3-VL and Qwen3.5. A patch spans two frames, which for a picture are the same,
// and each square of four patches is merged into one token.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { qwen2Vl, qwen3Vl, qwen3VlMoe } from '../qwen-vl.js';
import { qwen35, qwen35Moe } from '../qwen35.js';
import type { Architecture, GgufExtra, MetadataEntry, ShapeFinder } from '../shared/architecture.js';
import { norms } from '../shared/decoder.js';
import { biasOf, layerNumbers, type Rule, split, tensor, under, weight } from '../shared/rules.js';
import {
  activationExtra,
  activationFromGguf,
  biased,
  CLIP_COLOURS,
  COLOURS,
  feedForwardFromGguf,
  feedForwardMatrices,
  fixedEpsilon,
  fixedRopeBase,
  HALVES,
  inTowerLayers,
  type Projector,
  squareMatrix,
  squareSide,
  TEXT_WIDTH,
  towerSettings,
} from './projector.js';

const FRAMES = 2;
const MERGED_SIDE = 2;
const EPSILON = 1e-6;

const SETTINGS = towerSettings('depth', 'num_heads');
const ASSUMPTIONS = {
  ...fixedRopeBase(10_000),
  in_channels: [COLOURS],
  temporal_patch_size: [FRAMES],
  spatial_merge_size: [MERGED_SIDE],
};
const LAYER_NORMS = { norm1: 'ln1', norm2: 'ln2' };

/** llama.cpp has a convolution for each frame. */
function patchEmbedding(config: Config): Rule {
  const side = config.size('patch_size');
  const shape = [config.size('hidden_size'), COLOURS, FRAMES, side, side];
  const whole = weight('convolution', 'patch_embed.proj', '', shape);
  return split(whole, [{ kind: 'unstack', axis: 2 }], { gguf: ['v.patch_embd.weight', 'v.patch_embd.weight.1'] });
}

function fusedQkv(config: Config): Rule {
  const hidden = config.size('hidden_size');
  return weight('attention-qkv', 'attn.qkv', 'attn_qkv', [3 * hidden, hidden]);
}

const mergedWidth = (config: Config): number => config.size('hidden_size') * MERGED_SIDE ** 2;

/** Each of the two matrices is named in transformers, and then in GGUF. */
function merger(config: Config, first: readonly [string, string], second: readonly [string, string]): Rule[] {
  const width = mergedWidth(config);
  return biased([
    weight('projection', ...first, [width, width]),
    weight('projection', ...second, [config.size(TEXT_WIDTH), width]),
  ]);
}

// A picture keeps its shape, and is scaled to lie between two numbers of pixels.

const LEAST_PIXELS = 'vision.image_min_pixels';
const MOST_PIXELS = 'vision.image_max_pixels';
/** llama.cpp's own limits. */
const TOKENS = { least: 8, most: 4096 };

const pixelsPerToken = (config: Config): number => (config.size('patch_size') * MERGED_SIDE) ** 2;

/** The published limits are wider than llama.cpp's, and are left out as by its converter. Narrower ones were chosen. */
function pixelLimits(processor: Config, config: Config): GgufExtra[] {
  const usual = TOKENS.most * pixelsPerToken(config);
  const most = processor.size('max_pixels', processor.section('size').size('longest_edge', usual));
  if (most >= usual) return [];
  const least = processor.size('min_pixels', processor.section('size').size('shortest_edge', pixelsPerToken(config)));
  const metadata: MetadataEntry[] = [
    [LEAST_PIXELS, 'uint32', least],
    [MOST_PIXELS, 'uint32', most],
  ];
  return [{ metadata }];
}

function imageProcessor(colours: typeof CLIP_COLOURS, processorClass: string): Projector['images'] {
  return {
    ...colours,
    extras: pixelLimits,
    fromGguf: (stored, config) => ({
      images: {
        image_processor_type: 'Qwen2VLImageProcessor',
        patch_size: config.size('patch_size'),
        temporal_patch_size: FRAMES,
        merge_size: MERGED_SIDE,
        size: {
          shortest_edge: stored.size(LEAST_PIXELS, TOKENS.least * pixelsPerToken(config)),
          longest_edge: stored.size(MOST_PIXELS, TOKENS.most * pixelsPerToken(config)),
        },
      },
      processor: { processor_class: processorClass },
    }),
  };
}

const MARKERS = {
  vision_start_token_id: '<|vision_start|>',
  vision_end_token_id: '<|vision_end|>',
  image_token_id: '<|image_pad|>',
  video_token_id: '<|video_pad|>',
};

// Most layers of Qwen2.5-VL see only a window of the picture.

const FULL_LAYERS = 'fullatt_block_indexes';
const PERIOD_KEY = 'vision.n_wa_pattern';
/** llama.cpp demands a size, though pictures have any. */
const NOMINAL_SIZE = 560;

function qwen25Rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const thirds: Step[] = [{ kind: 'split', axis: 0, sizes: [hidden, hidden, hidden] }];
  const apart = (whole: Rule, ending: string): Rule =>
    split(whole, thirds, { gguf: ['q', 'k', 'v'].map((part) => `attn_${part}.${ending}`) });
  const layer = [
    ...norms(config, LAYER_NORMS),
    apart(fusedQkv(config), 'weight'),
    apart(biasOf(fusedQkv(config)), 'bias'),
    ...biased([squareMatrix(config, 'attention-output', 'attn.proj', 'attn_out')]),
    ...biased(feedForwardMatrices(config, { gate: 'mlp.gate_proj', up: 'mlp.up_proj', down: 'mlp.down_proj' })),
  ];
  return under('visual.', '', [
    patchEmbedding(config),
    ...inTowerLayers(config, 'blocks', layer, 'depth'),
    ...norms(config, { 'merger.ln_q': 'v.post_ln' }),
    ...merger(config, ['merger.mlp.0', 'mm.0'], ['merger.mlp.2', 'mm.2']),
  ]);
}

function fullPeriod(config: Config): number {
  const [first = config.size('depth')] = config.numbers(FULL_LAYERS);
  return first + 1;
}

function everyNthLayer(config: Config, key: string, period: number): number[] {
  return layerNumbers(config, key).filter((layer) => (layer + 1) % period === 0);
}

function qwen25Extras(config: Config): GgufExtra[] {
  const metadata: MetadataEntry[] = [
    ['vision.image_size', 'uint32', config.size('image_size', NOMINAL_SIZE)],
    [PERIOD_KEY, 'uint32', fullPeriod(config)],
    fixedEpsilon(EPSILON),
  ];
  return [{ metadata }, activationExtra(config)];
}

export const qwen25Projector: Projector = {
  label: 'Qwen2.5-VL',
  type: 'qwen2.5vl_merger',
  prefixes: [['model.', '']],
  defaults: {
    depth: 32,
    hidden_size: 3584,
    intermediate_size: 3420,
    num_heads: 16,
    patch_size: 14,
    hidden_act: 'silu',
    [TEXT_WIDTH]: 3584,
    [FULL_LAYERS]: [7, 15, 23, 31],
  },
  settings: SETTINGS,
  assumes: {
    ...ASSUMPTIONS,
    window_size: [112],
    [FULL_LAYERS]: (config) => [everyNthLayer(config, 'depth', fullPeriod(config))],
  },
  // The last is for videos, and the others are older spellings.
  reads: ['image_size', 'in_chans', 'spatial_patch_size', 'tokens_per_second'],
  rules: qwen25Rules,
  extras: qwen25Extras,
  impliedSettings: (stored, shapeOf) => ({
    ...activationFromGguf(stored),
    ...feedForwardFromGguf(stored, shapeOf),
    [FULL_LAYERS]: everyNthLayer(stored, 'vision.block_count', stored.size(PERIOD_KEY)),
  }),
  images: imageProcessor(CLIP_COLOURS, 'Qwen2_5_VLProcessor'),
  whole: {
    modelTypes: ['qwen2_5_vl'],
    className: 'Qwen2_5_VLForConditionalGeneration',
    families: [qwen2Vl],
    textName: (name) => name.replace(/^model\.language_model\./, 'model.'),
    tokens: MARKERS,
  },
};

// Qwen3-VL also merges the output of some inner layers, and adds it to the first layers of the language model.

const DEEPSTACK = 'deepstack_visual_indexes';
const DEEPSTACK_KEY = 'vision.is_deepstack_layers';

function qwen3Rules(config: Config): Rule[] {
  const hidden = config.size('hidden_size');
  const layer = biased([
    ...norms(config, LAYER_NORMS),
    fusedQkv(config),
    squareMatrix(config, 'attention-output', 'attn.proj', 'attn_out'),
    ...feedForwardMatrices(config, { up: 'mlp.linear_fc1', down: 'mlp.linear_fc2' }),
  ]);
  const innerMerger = [
    ...biased([weight('norm', 'norm', 'norm', [mergedWidth(config)])]),
    ...merger(config, ['linear_fc1', 'fc1'], ['linear_fc2', 'fc2']),
  ];
  const innerMergers = config
    .numbers(DEEPSTACK)
    .flatMap((layer, place) => under(`deepstack_merger_list.${place}.`, `v.deepstack.${layer}.`, innerMerger));
  return under('model.visual.', '', [
    patchEmbedding(config),
    tensor('convolution', 'patch_embed.proj.bias', 'v.patch_embd.bias', [hidden]),
    weight('position-embedding', 'pos_embed', 'v.position_embd', [config.size('num_position_embeddings'), hidden]),
    ...inTowerLayers(config, 'blocks', layer, 'depth'),
    ...innerMergers,
    ...biased(norms(config, { 'merger.norm': 'v.post_ln' })),
    ...merger(config, ['merger.linear_fc1', 'mm.0'], ['merger.linear_fc2', 'mm.2']),
  ]);
}

const deepstackFlags = (config: Config): boolean[] =>
  layerNumbers(config, 'depth').map((layer) => config.numbers(DEEPSTACK).includes(layer));

const flaggedLayers = (flags: unknown): number[] =>
  Array.isArray(flags) ? [...flags.keys()].filter((layer) => flags[layer]) : [];

function qwen3Extras(config: Config): GgufExtra[] {
  const metadata: MetadataEntry[] = [
    ['vision.image_size', 'uint32', squareSide(config, 'num_position_embeddings') * config.size('patch_size')],
    ['vision.spatial_merge_size', 'uint32', MERGED_SIDE],
    [DEEPSTACK_KEY, 'bool', deepstackFlags(config)],
    fixedEpsilon(EPSILON),
  ];
  return [{ metadata }, activationExtra(config)];
}

function qwen3FromGguf(stored: Config, shapeOf: ShapeFinder): JsonObject {
  return {
    ...activationFromGguf(stored),
    [DEEPSTACK]: flaggedLayers(stored.get(DEEPSTACK_KEY)),
    num_position_embeddings: shapeOf('v.position_embd.weight')?.[0],
  };
}

/** `deepstack` is transformers' default for the inner layers that are merged. */
function qwen3Projector(family: Architecture, className: string, deepstack: readonly number[]): Projector {
  return {
    label: 'Qwen3-VL',
    type: 'qwen3vl_merger',
    prefixes: [['', 'model.']],
    defaults: {
      depth: 27,
      hidden_size: 1152,
      intermediate_size: 4304,
      num_heads: 16,
      patch_size: 16,
      hidden_act: 'gelu_pytorch_tanh',
      num_position_embeddings: 2304,
      [TEXT_WIDTH]: 3584,
      [DEEPSTACK]: deepstack,
    },
    settings: SETTINGS,
    assumes: { ...ASSUMPTIONS, [DEEPSTACK]: (config) => [flaggedLayers(deepstackFlags(config))] },
    rules: qwen3Rules,
    extras: qwen3Extras,
    impliedSettings: qwen3FromGguf,
    images: imageProcessor({ mean: HALVES, std: HALVES }, 'Qwen3VLProcessor'),
    whole: {
      modelTypes: family.modelTypes.filter((type) => !type.endsWith('_text')),
      className,
      families: [family],
      textName: (name) => name.replace(/^model\.(language_model\.)?/, 'model.language_model.'),
      tokens: MARKERS,
    },
  };
}

const USUAL_DEEPSTACK = [8, 16, 24];

export const QWEN3_PROJECTORS: readonly Projector[] = [
  qwen3Projector(qwen3Vl, qwen3Vl.className, USUAL_DEEPSTACK),
  qwen3Projector(qwen3VlMoe, qwen3VlMoe.className, USUAL_DEEPSTACK),
  qwen3Projector(qwen35, 'Qwen3_5ForConditionalGeneration', []),
  qwen3Projector(qwen35Moe, 'Qwen3_5MoeForConditionalGeneration', []),
];
