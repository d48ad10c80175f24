import type { Config } from '../text/config.js';
import type { Architecture } from './shared/architecture.js';
import { evenHeadSize, headSize, interleavedAttention } from './shared/attention.js';
import { biasesOf, hasBiases } from './shared/biases.js';
import { count, DECODER, decoderSettings, feedForward, headSizeSettings, plainDecoder } from './shared/decoder.js';
import { ignoredSlidingWindow, slidingWindow } from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import type { Rule } from './shared/rules.js';

function rules(config: Config): Rule[] {
  const [attention, mlp] = [interleavedAttention(config), feedForward(config)];
  const biases = [...biasesOf(attention, 'attention_bias'), ...biasesOf(mlp, 'mlp_bias')];
  return plainDecoder(config, [...attention, ...mlp, ...biases]);
}

/** A Mistral has a window unless its config says null. */
function windowOf(config: Config): number | undefined {
  const isImplied = config.get('model_type') === 'mistral' && !Object.hasOwn(config.values, 'sliding_window');
  return slidingWindow(isImplied ? config.with({ sliding_window: 4096 }) : config);
}

export const LLAMA_ROPE_TYPES = ['linear', 'yarn', 'llama3'];

export const llama: Architecture = {
  label: 'Llama',
  modelTypes: ['llama', 'mistral'],
  className: 'LlamaForCausalLM',
  gguf: 'llama',
  text: {
    ...DECODER,
    defaults: { max_position_embeddings: 2048 },
    settings: [
      ...decoderSettings(),
      ...headSizeSettings({ default: evenHeadSize }),
      count('head_dim', 'rope.dimension_count'),
      count('vocab_size', 'vocab_size'),
    ],
    reads: ['attention_bias', 'mlp_bias', 'sliding_window'],
    rules,
    extras: (config) => [
      ...ropeExtras(ropeParameters(config), headSize(config), LLAMA3_SCALINGS),
      ignoredSlidingWindow(windowOf(config)),
    ],
    fromGguf: (model) => ({
      ...ropeFromGguf(model, LLAMA_ROPE_TYPES),
      attention_bias: hasBiases(model, 'self_attn'),
      mlp_bias: hasBiases(model, 'mlp'),
    }),
  },
  // mlx-lm slides only the layers that layer_types names.
  mlx: { ...DENSE_MLX, lostWindow: (settings) => (settings.has('layer_types') ? undefined : windowOf(settings)) },
};
