// The language models of Qwen2-VL and Qwen3-VL: Qwen2 and Qwen3 with multimodal RoPE.
// transformers has no class that generates with one of them alone, so they come back beside the outline of a tower.

import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { qwen2, usedWindow } from './qwen2.js';
import { qwen3, qwen3Moe } from './qwen3.js';
import type { Architecture, GgufExtra, MlxLayout, Setting, StoredModel, TextModel } from './shared/architecture.js';
import { headSize, normedAttention } from './shared/attention.js';
import { count, plainDecoder, VISION_TOWER } from './shared/decoder.js';
import { EXPERT_WIDTH, expertSettings, router } from './shared/experts.js';
import { type FusedNaming, fusedExperts } from './shared/fused-experts.js';
import { ignoredSlidingWindow } from './shared/layers.js';
import { ATTENTION_ORDER, DENSE_MLX, EXPERT_ORDER, NORM_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters, sectionExtra, sectionsFromGguf } from './shared/rope.js';
import { ropeFromGguf, ropeScaling } from './shared/rope-from-gguf.js';
import { withNames } from './shared/rules.js';
import { INNER_TEXT, innerModule, outerModule, SIGLIP_ASSUMES, type VlmLayout } from './shared/vlm.js';

const NESTED = 'model.language_model.';

/** The language model as Qwen's other families name it, moved to where the multimodal class has it. */
function nested(text: TextModel): TextModel {
  const inHf = (name: string): string => name.replace(/^model\./, NESTED);
  return {
    ...text,
    prefixes: [
      ['model.', NESTED],
      ['language_model.model.', NESTED],
      ['language_model.', NESTED],
      ['language_model.', ''],
    ],
    embedding: inHf(text.embedding),
    rules: (config) => text.rules(config).map((rule) => withNames(rule, inHf, (name) => name)),
  };
}

const inMlx = (name: string): string => `language_model.${name.replace(NESTED, 'model.')}`;

/** Early configs give the sections a scaling type of their own, which scales nothing. */
function ropeOf(config: Config, usualSections: readonly number[]): Config {
  const rope = ropeParameters(config);
  const type = rope.text('rope_type');
  return rope.with({
    rope_type: type === 'mrope' ? 'default' : type,
    mrope_section: rope.numbers('mrope_section', usualSections),
  });
}

function ropeWithSections(model: StoredModel, more?: JsonObject): JsonObject {
  const sections = { mrope_section: sectionsFromGguf(model.stored), ...more };
  return { ...ropeFromGguf(model), rope_scaling: { rope_type: 'default', ...ropeScaling(model), ...sections } };
}

const QWEN2_SECTIONS = [16, 24, 24];
const QWEN3_SECTIONS = [24, 20, 20];

/** The sections follow each other, so llama.cpp rotates every pair. */
function qwen2Extras(config: Config): GgufExtra[] {
  const rope = ropeOf(config, QWEN2_SECTIONS);
  const { metadata } = sectionExtra(rope, headSize(config));
  return [...ropeExtras(rope, headSize(config)), { metadata }, ignoredSlidingWindow(usedWindow(config))];
}

/** The published sections are uneven too, but llama.cpp leaves out only the slowest frequencies, which barely turn. */
function qwen3Extras(config: Config): GgufExtra[] {
  const rope = ropeOf(config, QWEN3_SECTIONS);
  const { metadata, warnings } = sectionExtra(rope, headSize(config));
  const isPublished = rope.numbers('mrope_section').join() === QWEN3_SECTIONS.join();
  return [...ropeExtras(rope, headSize(config)), { metadata, warnings: isPublished ? [] : warnings }];
}

/** mlx-vlm reads transformers 4's key for the sections, and refuses a tower that is not named after the whole model. */
function vlmConfig(towerType: string, usualSections: readonly number[]): VlmLayout['config'] {
  return (settings) => {
    const rope = ropeOf(settings, usualSections);
    const sections = { mrope_section: rope.get('mrope_section'), mrope_interleaved: rope.get('mrope_interleaved') };
    const scaling = { type: rope.text('rope_type'), ...sections, ...settings.section('rope_scaling').values };
    return { text_config: { rope_scaling: scaling }, vision_config: { model_type: towerType } };
  };
}

const VLM_TOWER = {
  convolutions: /^patch_embed\.proj\.weight$/,
  defaults: { vision_config: { out_hidden_size: 3584 } },
};
const UNSCALED = ['default', 'mrope'];
const UNSCALED_ROPE = {
  'rope_scaling.type': UNSCALED,
  'rope_scaling.rope_type': UNSCALED,
  'rope_parameters.rope_type': UNSCALED,
};

const QWEN2_VLM: MlxLayout['vlm'] = {
  ...VLM_TOWER,
  modelTypes: ['qwen2_5_vl'],
  body: { ...INNER_TEXT.body, hf: ['model.'] },
  head: INNER_TEXT.head,
  vision: [outerModule('visual.', 'vision_tower.')],
  defaults: { vision_config: { out_hidden_size: 3584, tokens_per_second: 4 } },
  config: vlmConfig('qwen2_5_vl', QWEN2_SECTIONS),
  isFlat: true,
  text: { needs: UNSCALED_ROPE, assumes: { 'vision_config.hidden_act': ['silu'] } },
};

/** Qwen3.5 has this tower too. */
export const QWEN3_VLM = {
  ...VLM_TOWER,
  ...INNER_TEXT,
  vision: [innerModule('visual.', 'vision_tower.')],
  text: { assumes: SIGLIP_ASSUMES },
};

function qwen3Vlm(modelType: string): MlxLayout['vlm'] {
  return {
    ...QWEN3_VLM,
    modelTypes: [modelType],
    config: vlmConfig(modelType, QWEN3_SECTIONS),
    text: { ...QWEN3_VLM.text, head: undefined, preciseRoles: [], needs: UNSCALED_ROPE },
  };
}

export const qwen2Vl: Architecture = {
  label: 'Qwen2-VL',
  modelTypes: ['qwen2_5_vl', 'qwen2_5_vl_text', 'qwen2_vl', 'qwen2_vl_text'],
  className: 'Qwen2_5_VLForConditionalGeneration',
  gguf: 'qwen2vl',
  enclosingConfig: {
    model_type: 'qwen2_5_vl',
    vision_config: { depth: 1, hidden_size: 16, intermediate_size: 16, num_heads: 1, out_hidden_size: 16 },
  },
  text: nested({
    ...qwen2.text,
    defaults: { ...qwen2.text.defaults, num_key_value_heads: 8, rms_norm_eps: 1e-5, rope_theta: 1_000_000 },
    extras: qwen2Extras,
    fromGguf: (model) => ({ ...ropeWithSections(model), use_sliding_window: false }),
  }),
  vision: VISION_TOWER,
  tokenizer: qwen2.tokenizer,
  mlx: { ...DENSE_MLX, ...qwen2.mlx, rename: inMlx, vlm: QWEN2_VLM },
};

/** How many of the first layers take features from the tower. llama.cpp needs that before it is given a projector. */
const DEEPSTACK: Setting = count('num_deepstack_layers', 'n_deepstack_layers', {
  resolve: (config) => {
    const taken = config.section('vision_config').numbers('deepstack_visual_indexes', [8, 16, 24]);
    return config.number('num_deepstack_layers', taken.length);
  },
  whenAbsent: 0,
});

const QWEN3_TOWER = {
  depth: 1,
  hidden_size: 16,
  intermediate_size: 16,
  num_heads: 1,
  out_hidden_size: 16,
  deepstack_visual_indexes: [],
};

const QWEN3_TEXT: TextModel = {
  ...qwen3.text,
  defaults: { max_position_embeddings: 128_000, head_dim: 128, rope_theta: 500_000 },
  settings: [...qwen3.text.settings, DEEPSTACK],
  reads: [],
  extras: qwen3Extras,
  fromGguf: (model) => ropeWithSections(model, { mrope_interleaved: true }),
};

export const qwen3Vl: Architecture = {
  label: 'Qwen3-VL',
  modelTypes: ['qwen3_vl', 'qwen3_vl_text'],
  className: 'Qwen3VLForConditionalGeneration',
  gguf: 'qwen3vl',
  enclosingConfig: { model_type: 'qwen3_vl', vision_config: QWEN3_TOWER },
  text: nested(QWEN3_TEXT),
  vision: VISION_TOWER,
  tokenizer: qwen2.tokenizer,
  mlx: { ...DENSE_MLX, rename: inMlx, vlm: qwen3Vlm('qwen3_vl') },
};

/** They are published transposed, and transformers 5 saves them the other way. */
const EXPERTS: FusedNaming = {
  count: 'num_experts',
  width: 'moe_intermediate_size',
  tensors: [['mlp.experts.gate_up_proj', 'mlp.experts.down_proj']],
  transposed: 'either',
  mlx: 'mlp.switch_mlp',
};

export const qwen3VlMoe: Architecture = {
  label: 'Qwen3-VL-MoE',
  modelTypes: ['qwen3_vl_moe', 'qwen3_vl_moe_text'],
  className: 'Qwen3VLMoeForConditionalGeneration',
  gguf: 'qwen3vlmoe',
  enclosingConfig: { model_type: 'qwen3_vl_moe', vision_config: QWEN3_TOWER },
  text: nested({
    ...QWEN3_TEXT,
    defaults: {
      max_position_embeddings: 128_000,
      intermediate_size: 5632,
      num_experts_per_tok: 4,
      rope_theta: 500_000,
    },
    settings: [...QWEN3_TEXT.settings, ...expertSettings(60), EXPERT_WIDTH],
    assumes: { ...qwen3.text.assumes, decoder_sparse_step: [1], mlp_only_layers: [[]] },
    layoutKeys: qwen3Moe.text.layoutKeys,
    // transformers normalises the chosen experts' weights whatever `norm_topk_prob` says.
    reads: ['num_local_experts', 'norm_topk_prob'],
    rules: (config) =>
      plainDecoder(config, [...normedAttention(config), router(config), ...fusedExperts(config, EXPERTS)]),
  }),
  vision: VISION_TOWER,
  tokenizer: qwen2.tokenizer,
  mlx: {
    order: [...ATTENTION_ORDER, ...NORM_ORDER, ...EXPERT_ORDER],
    rename: inMlx,
    head: 'needed',
    preciseRoles: ['router'],
    needsTextConfig: true,
    vlm: qwen3Vlm('qwen3_vl_moe'),
    config: (settings) => ({ ...qwen3Moe.mlx?.config?.(settings), norm_topk_prob: true }),
  },
};
