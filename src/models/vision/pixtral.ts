// The projector of Mistral 3 and Mistral 4: Pixtral's encoder, and a matrix that merges each square of patches.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { llama } from '../llama.js';
import { ministral3, mistral3 } from '../mistral3.js';
import { mistral4 } from '../mistral4.js';
import { evenHeadSize } from '../shared/attention.js';
import { norms } from '../shared/decoder.js';
import { type Rule, under, weight } from '../shared/rules.js';
import {
  activationExtra,
  activationFromGguf,
  biased,
  CLIP_COLOURS,
  COLOURS,
  feedForwardMatrices,
  fixedEpsilon,
  fixedRopeBase,
  inTowerLayers,
  type Projector,
  patchShape,
  squareMatrix,
  TEXT_WIDTH,
  towerSettings,
  visionCount,
} from './projector.js';

const BIAS_FLAG = 'multimodal_projector_bias';
const EPSILON = 1e-5;

function encoder(config: Config): Rule[] {
  const square = [config.size('hidden_size'), config.size('hidden_size')];
  // As for Llama, llama.cpp rotates neighbours.
  const rotarySteps: Step[] = [{ kind: 'interleave', groups: 2, length: evenHeadSize(config) / 2 }];
  const layer = [
    ...norms(config, { attention_norm: 'ln1', ffn_norm: 'ln2' }),
    ...under('attention.', '', [
      weight('attention-q', 'q_proj', 'attn_q', square, rotarySteps),
      weight('attention-k', 'k_proj', 'attn_k', square, rotarySteps),
      squareMatrix(config, 'attention-v', 'v_proj', 'attn_v'),
      squareMatrix(config, 'attention-output', 'o_proj', 'attn_out'),
    ]),
    ...under('feed_forward.', '', feedForwardMatrices(config, { gate: 'gate_proj', up: 'up_proj', down: 'down_proj' })),
  ];
  return under('vision_tower.', '', [
    weight('convolution', 'patch_conv', 'v.patch_embd', patchShape(config)),
    ...norms(config, { ln_pre: 'v.pre_ln' }),
    ...inTowerLayers(config, 'transformer.layers', layer),
  ]);
}

function merger(config: Config): Rule[] {
  const [hidden, width] = [config.size('hidden_size'), config.size(TEXT_WIDTH)];
  const merged = hidden * config.size('spatial_merge_size') ** 2;
  const matrices = [
    weight('projection', 'linear_1', '1', [width, hidden]),
    weight('projection', 'linear_2', '2', [width, width]),
  ];
  return under('multi_modal_projector.', 'mm.', [
    ...norms(config, { norm: 'input_norm' }),
    weight('projection', 'patch_merger.merging_layer', 'patch_merger', [hidden, merged]),
    ...(config.flag(BIAS_FLAG, false) ? biased(matrices) : matrices),
  ]);
}

export const pixtralProjector: Projector = {
  label: 'Mistral 3',
  type: 'pixtral',
  prefixes: [['model.', '']],
  outerKeys: ['spatial_merge_size', BIAS_FLAG, 'projector_hidden_act', 'vision_feature_layer'],
  drops: [{ pattern: /^v\.token_embd\.img_break$/, reason: 'a copy of a row of the token embedding' }],
  defaults: {
    hidden_size: 1024,
    intermediate_size: 4096,
    num_hidden_layers: 24,
    num_attention_heads: 16,
    image_size: 1024,
    patch_size: 16,
    hidden_act: 'gelu',
    spatial_merge_size: 2,
  },
  settings: [
    ...towerSettings(),
    visionCount('image_size', 'image_size'),
    visionCount('spatial_merge_size', 'spatial_merge_size'),
  ],
  assumes: {
    ...fixedRopeBase(10_000),
    num_channels: [COLOURS],
    head_dim: (config) => [evenHeadSize(config)],
    projector_hidden_act: ['gelu'],
    vision_feature_layer: (config) => [-1, config.size('num_hidden_layers')],
  },
  reads: [BIAS_FLAG],
  rules: (config) => [...encoder(config), ...merger(config)],
  extras: (config) => [{ metadata: [fixedEpsilon(EPSILON)] }, activationExtra(config)],
  // llama.cpp applies the merger as a convolution.
  typeOf: (name, fileType) => (name === 'mm.patch_merger.weight' && fileType !== 'F16' ? 'F32' : undefined),
  tokenRows: { 'v.token_embd.img_break': '[IMG_BREAK]' },
  impliedSettings: (stored, shapeOf) => ({
    ...activationFromGguf(stored, 'gelu'),
    model_type: 'pixtral',
    [BIAS_FLAG]: shapeOf('mm.1.bias') !== undefined,
  }),
  images: {
    ...CLIP_COLOURS,
    fromGguf: (_, config) => ({
      images: {
        image_processor_type: 'PixtralImageProcessor',
        patch_size: config.size('patch_size'),
        size: { longest_edge: config.size('image_size') },
      },
      processor: {
        processor_class: 'PixtralProcessor',
        patch_size: config.size('patch_size'),
        spatial_merge_size: config.size('spatial_merge_size'),
      },
    }),
  },
  whole: {
    modelTypes: ['mistral3'],
    className: 'Mistral3ForConditionalGeneration',
    // Early GGUFs of Mistral Small 3 have Llama's name.
    families: [mistral3, ministral3, mistral4, llama],
    textName: (name) => `language_model.${name}`,
    tokens: { image_token_index: '[IMG]' },
  },
};
