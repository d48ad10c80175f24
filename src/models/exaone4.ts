import { WeightsmithError } from '../errors.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { LLAMA_ROPE_TYPES } from './llama.js';
import type { Architecture, GgufExtra } from './shared/architecture.js';
import { evenHeadSize, headSize, normedAttention } from './shared/attention.js';
import { count, DECODER, feedForward, inEveryLayer, norms, outerRules, POST_NORMS, SILU } from './shared/decoder.js';
import {
  slidingLayers,
  slidingLayerTypes,
  type WindowPattern,
  windowExtra,
  windowFromGguf,
  windowPeriod,
} from './shared/layers.js';
import { DENSE_MLX } from './shared/mlx.js';
import { LLAMA3_SCALINGS, ropeExtras, ropeParameters } from './shared/rope.js';
import { layerNumbers, type Rule } from './shared/rules.js';
import { yarnRopeFromGguf, yarnScalings } from './shared/yarn.js';

const WINDOWS: WindowPattern = { period: 4 };
const USUAL_WINDOW = 4096;
/** llama.cpp tells the 32B model by its depth. It gives windows to that one alone, and no RoPE to its other layers. */
const LAYERS_OF_32B = 64;

function rules(config: Config): Rule[] {
  const layer = [...normedAttention(config), ...feedForward(config), ...norms(config, POST_NORMS)];
  return [...outerRules(config), ...inEveryLayer(config, layer)];
}

/** There is one unless the config says null. */
function windowOf(config: Config): number | undefined {
  return config.values.sliding_window === null ? undefined : config.size('sliding_window', USUAL_WINDOW);
}

/** The pattern is a period, or letters for local and global layers, such as LLLG. */
function sliding(config: Config): boolean[] {
  const pattern = config.get('sliding_window_pattern');
  if (config.has('layer_types')) return slidingLayers(config, WINDOWS);
  if (typeof pattern !== 'string') {
    return slidingLayers(config, { period: config.size('sliding_window_pattern', WINDOWS.period) });
  }
  if (!/^[LG]+$/.test(pattern)) throw config.fault('sliding_window_pattern', 'a period, or the letters L and G');
  return layerNumbers(config, 'num_hidden_layers').map((layer) => pattern[layer % pattern.length] === 'L');
}

function extras(config: Config): GgufExtra[] {
  const window = windowOf(config);
  const layers = config.size('num_hidden_layers');
  if ((window !== undefined) !== (layers === LAYERS_OF_32B)) {
    const found = `${config.location} has sliding_window = ${window ?? null} and ${layers} layers`;
    const assumed = `llama.cpp gives a window to every EXAONE 4 model of ${LAYERS_OF_32B} layers and to no other`;
    throw new WeightsmithError('unsupported', `${found}, but ${assumed}, so its GGUF would give other results.`);
  }
  return [
    ...ropeExtras(ropeParameters(config), headSize(config), yarnScalings({}, LLAMA3_SCALINGS)),
    window === undefined ? {} : windowExtra(config.with({ sliding_window: window }), sliding(config)),
  ];
}

/** mlx-lm takes only letters, and repeats them. */
function patternForMlx(config: Config): string {
  const layers = sliding(config);
  if (!layers.includes(true) || !layers.includes(false)) {
    const found = `${config.location} has a sliding_window, and layer_types of one kind`;
    throw new WeightsmithError('unsupported', `${found}, but mlx-lm needs both sliding and full layers.`);
  }
  const letters = layers.map((slides) => (slides ? 'L' : 'G'));
  return letters.slice(0, windowPeriod(layers, WINDOWS)).join('');
}

function mlxKeys(settings: Config): JsonObject {
  const window = windowOf(settings);
  return {
    head_dim: headSize(settings),
    sliding_window: window ?? null,
    sliding_window_pattern: window === undefined ? null : patternForMlx(settings),
    // transformers cannot work them out from letters.
    layer_types: slidingLayerTypes(window === undefined ? slidingLayers(settings, { period: 1 }) : sliding(settings)),
    ...(ropeParameters(settings).text('rope_type') === 'default' && { rope_scaling: null }),
  };
}

export const exaone4: Architecture = {
  label: 'EXAONE 4',
  modelTypes: ['exaone4'],
  className: 'Exaone4ForCausalLM',
  gguf: 'exaone4',
  text: {
    ...DECODER,
    defaults: { max_position_embeddings: 2048, num_key_value_heads: 32, rms_norm_eps: 1e-5 },
    settings: [...DECODER.settings, count('vocab_size', 'vocab_size')],
    assumes: { ...SILU, head_dim: (config) => [evenHeadSize(config)] },
    reads: ['sliding_window', 'sliding_window_pattern', 'layer_types'],
    rules,
    extras,
    fromGguf: (model) => ({ ...yarnRopeFromGguf(model, LLAMA_ROPE_TYPES), ...windowFromGguf(model, WINDOWS) }),
  },
  mlx: { ...DENSE_MLX, follows: ['head_dim'], config: mlxKeys },
};
