import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import type { Architecture, GgufExtra, StoredModel } from './shared/architecture.js';
import { evenHeadSize } from './shared/attention.js';
import { count, DECODER, decoderSettings, feedForward, plainDecoder, SILU, USUAL_HEAD } from './shared/decoder.js';
import {
  LATENT_KEYS,
  LATENT_ORDER,
  latentAttention,
  latentFromGguf,
  WHOLE_LATENT_SETTINGS,
} from './shared/latent-attention.js';
import { LONG_ROPE_SCALINGS, ropeExtras, ropeParameters, type Scalings } from './shared/rope.js';
import { originalContext, ropeScaling, ropeTheta } from './shared/rope-from-gguf.js';
import { ROUTED_ORDER } from './shared/routed-decoder.js';
import type { Rule } from './shared/rules.js';

/** llama.cpp has these built in. */
const MULTIPLIERS = { scale_emb: 12, scale_depth: 1.4, dim_model_base: 256 };

const SCALINGS: Scalings = new Map([...LONG_ROPE_SCALINGS].filter(([type]) => type === 'longrope'));

/** transformers takes null, unlike an absent key, to mean that nothing is scaled. */
function refuseUnscaled(config: Config): void {
  const key = Object.keys(MULTIPLIERS).find((each) => config.values[each] === null);
  if (key) throw config.fault(key, 'a number');
}

function rules(config: Config): Rule[] {
  refuseUnscaled(config);
  return plainDecoder(config, [...latentAttention(config, ['gguf', 'mlx']), ...feedForward(config)]);
}

function extras(config: Config): GgufExtra[] {
  const rope = ropeParameters(config);
  const original = rope.size('original_max_position_embeddings');
  const factor = rope.number('factor', config.size('max_position_embeddings') / original);
  const isScaled = rope.text('rope_type') !== 'default';
  return [
    ...ropeExtras(rope.with({ factor }), config.size('qk_rope_head_dim'), SCALINGS),
    isScaled ? { metadata: [['rope.scaling.original_context_length', 'uint32', original]] } : {},
  ];
}

function fromGguf(model: StoredModel): JsonObject {
  const settings = model.settings.with({ head_dim: model.settings.size('qk_rope_head_dim') });
  const scaling = ropeScaling({ ...model, settings }, ['longrope']);
  return {
    ...latentFromGguf(model),
    rope_theta: ropeTheta(model),
    rope_scaling: scaling && { ...scaling, original_max_position_embeddings: originalContext(model) },
  };
}

/** mlx-lm always runs LongRoPE, which does nothing without factors or a longer context. */
function mlxConfig(settings: Config): JsonObject {
  const multipliers = Object.entries(MULTIPLIERS).map(([key, usual]) => [key, settings.number(key, usual)]);
  const unscaled = { rope_type: 'default', original_max_position_embeddings: settings.size('max_position_embeddings') };
  const isScaled = ropeParameters(settings).text('rope_type') !== 'default';
  return { ...Object.fromEntries(multipliers), ...(!isScaled && { rope_scaling: unscaled }) };
}

export const minicpm3: Architecture = {
  label: 'MiniCPM3',
  modelTypes: ['minicpm3'],
  className: 'MiniCPM3ForCausalLM',
  gguf: 'minicpm3',
  adoptedCode: /(^|--)(modeling|configuration)_minicpm\.MiniCPM3\w+$/,
  text: {
    ...DECODER,
    unadaptable: /\.attn_(q_[ab]|kv_a_mqa|kv_b)\.weight$/,
    head: { ...USUAL_HEAD, isTiedByDefault: true },
    defaults: { max_position_embeddings: 32_768, rms_norm_eps: 1e-5, q_lora_rank: 768 },
    settings: [
      ...decoderSettings(),
      count('vocab_size', 'vocab_size'),
      ...WHOLE_LATENT_SETTINGS,
      count('v_head_dim', 'attention.value_length', { default: evenHeadSize }),
    ],
    assumes: {
      ...SILU,
      attention_bias: [false],
      mlp_bias: [false],
      ...Object.fromEntries(Object.entries(MULTIPLIERS).map(([key, value]) => [key, [value]])),
    },
    layoutKeys: ['attention_bias', 'mlp_bias'],
    reads: LATENT_KEYS,
    rules,
    extras,
    fromGguf,
  },
  mlx: {
    order: [...LATENT_ORDER, ...ROUTED_ORDER],
    // mlx-lm scales the hidden state only before a head that is not tied.
    head: 'needed',
    follows: Object.keys(MULTIPLIERS),
    assumes: { v_head_dim: (config) => [evenHeadSize(config)] },
    config: mlxConfig,
  },
};
