import type { Config } from '../text/config.js';
import type { Architecture, MlxLayout, Setting } from './shared/architecture.js';
import { evenHeadSize, headSize, interleavedAttention } from './shared/attention.js';
import { biasesOf, hasBiases } from './shared/biases.js';
import { count, DECODER, decoderSettings, feedForward, headSizeSettings, plainDecoder } from './shared/decoder.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';
import { INNER_TEXT, innerModule, SIGLIP_ASSUMES } from './shared/vlm.js';

function rules(config: Config): Rule[] {
  const [attention, mlp] = [interleavedAttention(config), feedForward(config)];
  const biases = [...biasesOf(attention, 'attention_bias'), ...biasesOf(mlp, 'mlp_bias')];
  return plainDecoder(config, [...attention, ...mlp, ...biases]);
}

/** A Mistral has a window unless its config says null. */
export function mistralWindow(config: Config): number | undefined {
  const { values } = config.has('text_config') ? config.section('text_config') : config;
  const isImplied = config.get('model_type') === 'mistral' && !Object.hasOwn(values, 'sliding_window');
  return slidingWindow(isImplied ? config.with({ sliding_window: 4096 }) : config);
}

/** A multimodal model's config may list only what differs from transformers' defaults. */
function withUsualHeads(setting: Setting): Setting {
  if (setting.config !== 'num_attention_heads') return setting;
  return { ...setting, default: (config) => (config.has('text_config') ? 32 : config.size(setting.config)) };
}

/** Left in SmolVLM's `text_config` from its training. Nothing reads them. */
const SMOLVLM_KEYS = [
  'perceiver_config',
  'pixel_shuffle_factor',
  'use_resampler',
  'qk_layer_norms',
  'neftune_noise_alpha',
];

export const LLAMA_ROPE_TYPES = ['linear', 'yarn', 'llama3'];

const IDEFICS3_VLM: MlxLayout['vlm'] = {
  modelTypes: ['idefics3', 'smolvlm'],
  body: { hf: ['model.text_model.'], mlx: 'language_model.' },
  head: INNER_TEXT.head,
  vision: [innerModule('vision_model.'), innerModule('connector.')],
  convolutions: /patch_embedding\.weight$/,
  defaults: { image_token_id: 128_257, vision_config: { model_type: 'idefics3' } },
  text: {
    head: 'needed',
    ignores: ['rope_scaling'],
    assumes: SIGLIP_ASSUMES,
    needs: { attention_bias: [false], mlp_bias: [false], head_dim: (config) => [evenHeadSize(config)] },
    lostWindow: mistralWindow,
  },
};

export const llama: Architecture = {
  label: 'Llama',
  modelTypes: ['llama', 'mistral'],
  wrappers: ['idefics3', 'smolvlm'],
  className: 'LlamaForCausalLM',
  gguf: 'llama',
  text: {
    ...DECODER,
    prefixes: [
      ...DECODER.prefixes,
      ['model.text_model.', 'model.'],
      ['language_model.', 'model.'],
      ['language_model.', ''],
    ],
    drops: [
      ...DECODER.drops,
      {
        pattern: /^(vision_model|connector)\./,
        reason: "mlx-vlm's vision encoder, since only the language model is converted",
      },
    ],
    defaults: { max_position_embeddings: 2048 },
    settings: [
      ...decoderSettings().map(withUsualHeads),
      ...headSizeSettings({ default: evenHeadSize }),
      count('head_dim', 'rope.dimension_count'),
      count('vocab_size', 'vocab_size'),
    ],
    reads: ['attention_bias', 'mlp_bias', 'sliding_window', ...SMOLVLM_KEYS],
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), LLAMA3_SCALINGS),
      ignoredSlidingWindow(mistralWindow(config)),
    ],
    fromGguf: (model) => ({
      ...ropeFromGguf(model, LLAMA_ROPE_TYPES),
      attention_bias: hasBiases(model, 'self_attn'),
      mlp_bias: hasBiases(model, 'mlp'),
    }),
  },
  vision: { tensors: /^model\.(vision_model|connector)\./ },
  // mlx-lm slides only the layers that layer_types names.
  mlx: {
    ...DENSE_MLX,
    lostWindow: (settings) => (settings.has('layer_types') ? undefined : mistralWindow(settings)),
    vlm: IDEFICS3_VLM,
  },
};
