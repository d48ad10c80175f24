import { Kernels } from '../kernels/kernels.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, GgufExtra, MetadataEntry, ShapeFinder, StoredModel } from './shared/architecture.js';
import { evenHeadSize, headNorms, headSize, normedAttention, plainAttention } from './shared/attention.js';
import {
  DECODER,
  decoderSettings,
  feedForward,
  headSizeSettings,
  norms,
  outerRules,
  plainDecoder,
  SILU,
} from './shared/decoder.js';
import {
  EXPERT_WIDTH,
  type ExpertNaming,
  expertSettings,
  routedExperts,
  SHARED_WIDTH,
  selectionBias,
  sharedExperts,
} from './shared/experts.js';
import { inEachLayer, layerKinds } from './shared/layers.js';
import { ATTENTION_ORDER, FEED_FORWARD_ORDER, NORM_ORDER } from './shared/mlx.js';
import { APPENDED_MTP, appendedMtpRules } from './shared/mtp.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { checkNormalizedSigmoid, NORMALIZED_SIGMOID, sharedCountFromGguf, weightScale } from './shared/router.js';
import { layerNumbers, type Rule, sideOf } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

/** Hunyuan's own kind of dynamic scaling only raises RoPE's base, by a power of `alpha`. */
function denseExtras(config: Config): GgufExtra[] {
  const rope = ropeParameters(config);
  const alpha = rope.number('alpha', 0);
  if (rope.text('rope_type') !== 'dynamic' || alpha === 0)
    return ropeExtras(ropeParameters(config), headSize(config), yarnScalings());
  const size = headSize(config);
  if (size <= 2) throw config.fault('head_dim', 'a number above 2');
  const base = rope.number('rope_theta') * new Kernels().pow(alpha, size / (size - 2));
  const metadata: MetadataEntry[] = [
    ['rope.freq_base', 'float32', base],
    ['rope.scaling.type', 'string', 'none'],
    ['rope.scaling.factor', 'float32', 1],
    ['rope.scaling.original_context_length', 'uint32', config.size('max_position_embeddings')],
  ];
  return [{ metadata }];
}

function denseFromGguf(model: StoredModel): JsonObject {
  // It is stored beside a raised base too, where it has no effect.
  model.stored.get('rope.scaling.original_context_length');
  return yarnRopeFromGguf(model);
}

const HEAD_NORMS: [string, string] = ['query_layernorm', 'key_layernorm'];

export const hunyuanDense: Architecture = {
  label: 'Hunyuan',
  modelTypes: ['hunyuan_v1_dense'],
  className: 'HunYuanDenseV1ForCausalLM',
  gguf: 'hunyuan-dense',
  adoptedCode: /(^|--)(modeling_|configuration_)?hunyuan\.HunYuan\w+$/,
  text: {
    ...DECODER,
    defaults: { max_position_embeddings: 2048, rms_norm_eps: 1e-5 },
    settings: [...decoderSettings(), ...headSizeSettings({ default: evenHeadSize })],
    assumes: {
      ...SILU,
      attention_bias: [false],
      use_qk_norm: [true],
      use_cla: [false],
      use_rotary_pos_emb: [true],
      norm_type: ['rms', 'hf_rms'],
    },
    layoutKeys: ['attention_bias', 'use_qk_norm', 'use_cla'],
    reads: wordsIn(`
      alpha attention_head_dim cla_share_factor add_classification_head class_num dense_list pool_type skip_cls_token
      org_vocab_size pad_id mask_init_id im_start_id im_end_id im_newline_id text_start_id text_end_id
    `),
    rules: (config) =>
      plainDecoder(config, [
        ...plainAttention(config),
        ...headNorms(config, undefined, HEAD_NORMS),
        ...feedForward(config),
      ]),
    extras: denseExtras,
    fromGguf: denseFromGguf,
  },
  mlx: {
    order: [...ATTENTION_ORDER, ...HEAD_NORMS, ...FEED_FORWARD_ORDER, ...NORM_ORDER],
    needs: Object.fromEntries(
      ['rope_scaling.type', 'rope_scaling.rope_type', 'rope_parameters.rope_type'].map((key) => [
        key,
        ['default', 'dynamic'],
      ]),
    ),
  },
};

const EXPERTS: ExpertNaming = {
  router: ['router.gate', 'gate'],
  bias: ['expert_bias', 'e_score_correction_bias'],
  shared: ['shared_mlp', 'shared_experts'],
};

function sharedWidth(config: Config): number {
  return config.size('num_shared_experts') * config.size('moe_intermediate_size');
}

function moeRules(config: Config): Rule[] {
  const bias = { ...selectionBias(config, EXPERTS), gguf: sideOf({ names: ['exp_probs_b'] }) };
  const experts = [...routedExperts(config, EXPERTS), bias, ...sharedExperts(config, sharedWidth(config), EXPERTS)];
  const leading = config.number('first_k_dense_replace', 1);
  const dense = layerKinds(config, 'mlp_layer_types', { dense: true, sparse: false }, (layer) => layer < leading);
  const common = [
    ...normedAttention(config),
    ...norms(config, { input_layernorm: 'attn_norm', post_attention_layernorm: 'ffn_norm' }),
  ];
  const layers = inEachLayer(config, (layer) => [...common, ...(dense[layer] ? feedForward(config) : experts)]);
  const mtp = appendedMtpRules(config, [...common, ...experts], 'final_layernorm');
  return [...outerRules(config), ...layers, ...mtp];
}

/** llama.cpp tells a dense layer by its tensors. */
function impliedSettings(stored: Config, shapeOf: ShapeFinder, settings: Config): JsonObject {
  const layers = layerNumbers(settings, 'num_hidden_layers');
  const kinds = layers.map((layer) => (shapeOf(`blk.${layer}.ffn_gate_inp.weight`) ? 'sparse' : 'dense'));
  return {
    mlp_layer_types: kinds,
    first_k_dense_replace: [...kinds, 'sparse'].indexOf('sparse'),
    num_shared_experts: sharedCountFromGguf(stored, 1),
  };
}

function moeFromGguf(model: StoredModel): JsonObject {
  checkNormalizedSigmoid(model.stored);
  return yarnRopeFromGguf(model);
}

export const hy3: Architecture = {
  label: 'Hy3',
  modelTypes: ['hy_v3'],
  className: 'HYV3ForCausalLM',
  gguf: 'hy_v3',
  text: {
    ...DECODER,
    defaults: {
      max_position_embeddings: 131_072,
      num_key_value_heads: 8,
      head_dim: 128,
      rms_norm_eps: 1e-5,
      rope_theta: 11_158_840,
      num_experts_per_tok: 8,
      num_shared_experts: 1,
      moe_intermediate_size: 1536,
      router_scaling_factor: 2.826,
    },
    settings: [...DECODER.settings, ...expertSettings(192), EXPERT_WIDTH, weightScale('router_scaling_factor')],
    assumes: {
      ...SILU,
      attention_bias: [false],
      mlp_bias: [false],
      qk_norm: [true],
      route_norm: [true],
      moe_router_use_sigmoid: [true],
      moe_router_enable_expert_bias: [true],
    },
    layoutKeys: ['attention_bias', 'mlp_bias', 'qk_norm', 'moe_router_enable_expert_bias'],
    reads: wordsIn(`
      mlp_layer_types first_k_dense_replace num_local_experts num_nextn_predict_layers expert_hidden_dim use_grouped_mm
      enable_moe_fp32_combine enable_attention_fp32_softmax enable_lm_head_fp32
    `),
    rules: moeRules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings()),
      ...NORMALIZED_SIGMOID,
      { metadata: [[SHARED_WIDTH.gguf, 'uint32', sharedWidth(config)]] },
    ],
    impliedSettings,
    fromGguf: moeFromGguf,
  },
  mtp: APPENDED_MTP,
};
