// Falcon-H1 has attention and Mamba-2 side by side in every layer. llama.cpp and mlx-lm apply none of its multipliers,
// which are folded into the weights instead.

import type { Step } from '../tensor/steps.js';
import type { Config } from '../text/config.js';
import type { JsonObject } from '../text/json.js';
import { pythonFloat } from '../text/json-document.js';
import { wordsIn } from '../text/phrases.js';
import type { Architecture, Assumption, ShapeFinder, StoredModel } from './shared/architecture.js';
import { evenHeadSize, headSize, plainAttention } from './shared/attention.js';
import { hasBiases, withBiases } from './shared/biases.js';
import {
  count,
  DECODER,
  decoderSettings,
  feedForward,
  headSizeSettings,
  inEveryLayer,
  norms,
  outerRules,
  SILU,
} from './shared/decoder.js';
import {
  FREE_TIME_STEP,
  impliedByMamba,
  MAMBA_DEFAULTS,
  MAMBA_IDLE_KEYS,
  MAMBA_IN_MLX,
  MAMBA_KEYS,
  MAMBA_ORDER,
  mambaMixer,
  mambaSections,
  mambaSettings,
  mambaWidthExtra,
} from './shared/mamba.js';
import { ATTENTION_ORDER } from './shared/mlx.js';
import { ropeExtras, ropeParameters } from './shared/rope.js';
import { ropeFromGguf } from './shared/rope-from-gguf.js';
import { type Rule, ruleName, type Side, sideOf, tensor, under } from './shared/rules.js';

const SINGLE_MULTIPLIERS = wordsIn(`
  embedding_multiplier lm_head_multiplier key_multiplier attention_in_multiplier attention_out_multiplier
  ssm_in_multiplier ssm_out_multiplier
`);
const UNIT_MULTIPLIERS = {
  ...Object.fromEntries(SINGLE_MULTIPLIERS.map((key) => [key, 1])),
  mlp_multipliers: [1, 1],
  ssm_multipliers: [1, 1, 1, 1, 1],
};

function multiplier(config: Config, key: string): number {
  if (config.number(key) > 0) return config.number(key);
  throw config.fault(key, 'a number above zero');
}

function multipliers(config: Config, key: 'mlp_multipliers' | 'ssm_multipliers'): readonly number[] {
  const factors = config.numbers(key);
  const { length } = UNIT_MULTIPLIERS[key];
  if (factors.length === length && !factors.includes(0)) return factors;
  throw config.fault(key, `${length} numbers above zero`);
}

/** transformers takes a width of 1024 where the key is absent, and `mamba_expand` where it is null. */
function mambaWidth(config: Config): number {
  const expanded = config.size('mamba_expand') * config.size('hidden_size');
  return config.size('mamba_d_ssm', Object.hasOwn(config.values, 'mamba_d_ssm') ? expanded : 1024);
}

function scale(factors: readonly number[], rows?: readonly number[]): Step[] {
  return factors.every((factor) => factor === 1) ? [] : [{ kind: 'scale', factors, rows }];
}

/** The steps that fold the multipliers in, by the end of a tensor's name. A bias takes only those on its output. */
function foldings(config: Config): Readonly<Record<string, readonly Step[]>> {
  const by = (key: string): Step[] => scale([multiplier(config, key)]);
  const [gate = 1, down = 1] = multipliers(config, 'mlp_multipliers');
  const sections = mambaSections(config, MAMBA_KEYS, mambaWidth(config));
  return {
    'embed_tokens.weight': by('embedding_multiplier'),
    'lm_head.weight': by(isTied(config) ? 'embedding_multiplier' : 'lm_head_multiplier'),
    'q_proj.weight': by('attention_in_multiplier'),
    'k_proj.weight': [...by('key_multiplier'), ...by('attention_in_multiplier')],
    'k_proj.bias': by('key_multiplier'),
    'v_proj.weight': by('attention_in_multiplier'),
    'o_proj.weight': by('attention_out_multiplier'),
    'o_proj.bias': by('attention_out_multiplier'),
    'in_proj.weight': [...by('ssm_in_multiplier'), ...scale(multipliers(config, 'ssm_multipliers'), sections)],
    'out_proj.weight': by('ssm_out_multiplier'),
    'gate_proj.weight': scale([gate]),
    'gate_proj.bias': scale([gate]),
    'down_proj.weight': scale([down]),
    'down_proj.bias': scale([down]),
  };
}

const isTied = (config: Config): boolean => config.flag('tie_word_embeddings', false);

function folded(config: Config, unfolded: readonly Rule[]): Rule[] {
  const stepsByEnding = foldings(config);
  return unfolded.map((rule) => {
    const steps = stepsByEnding[ruleName(rule).split('.').slice(-2).join('.')];
    if (!steps) return rule;
    const withSteps = ({ written }: Side): Side => sideOf({ ...written, steps });
    return { ...rule, gguf: withSteps(rule.gguf), mlx: withSteps(rule.mlx) };
  });
}

/** A tied head has the embedding's multiplier in place of its own. mlx-lm makes up for that, and in GGUF the last norm does. */
function lastNorm(config: Config): Rule[] {
  const ratio = multiplier(config, 'lm_head_multiplier') / multiplier(config, 'embedding_multiplier');
  return norms(config, { 'model.final_layernorm': 'output_norm' }, isTied(config) ? scale([ratio]) : []);
}

function rules(config: Config): Rule[] {
  const hasNorm = config.flag('mamba_rms_norm', false);
  const layer = [
    ...norms(config, { input_layernorm: 'attn_norm' }),
    ...under('mamba.', '', mambaMixer(config, MAMBA_KEYS, mambaWidth(config), { hasNorm })),
    ...withBiases(plainAttention(config), 'attention_bias'),
    tensor('norm', 'pre_ff_layernorm.weight', 'ffn_norm', [config.size('hidden_size')]),
    ...withBiases(feedForward(config, { module: 'feed_forward' }), 'mlp_bias'),
  ];
  const outer = outerRules(config).filter(({ role }) => role !== 'norm');
  return [...folded(config, outer), ...lastNorm(config), ...inEveryLayer(config, folded(config, layer))];
}

function impliedSettings(stored: Config, shapeOf: ShapeFinder): JsonObject {
  return {
    ...impliedByMamba(stored, MAMBA_KEYS),
    mamba_d_ssm: stored.size('ssm.inner_size'),
    mamba_rms_norm: shapeOf('blk.0.ssm_norm.weight') !== undefined,
  };
}

function fromGguf(model: StoredModel): JsonObject {
  return {
    ...ropeFromGguf(model),
    attention_bias: false,
    mlp_bias: hasBiases(model, 'feed_forward'),
    mamba_norm_before_gate: false,
    time_step_limit: undefined,
  };
}

/** Nearly all of mlx-lm's defaults are those of one published model. */
function mlxConfig(settings: Config): JsonObject {
  const flags = wordsIn('attention_bias mlp_bias mamba_conv_bias mamba_rms_norm mamba_norm_before_gate');
  const floats = (key: string): unknown =>
    Array.isArray(settings.get(key)) ? settings.numbers(key).map(pythonFloat) : pythonFloat(settings.number(key));
  return {
    ...Object.fromEntries(Object.keys(UNIT_MULTIPLIERS).map((key) => [key, floats(key)])),
    ...Object.fromEntries(flags.map((key) => [key, settings.flag(key, false)])),
    mamba_d_ssm: mambaWidth(settings),
    mamba_d_head: mambaWidth(settings) / settings.size(MAMBA_KEYS.heads),
  };
}

/** A setting of the gated norm, which may have any value in a model without that norm. */
function ofNorm(key: string, assumed: unknown): Readonly<Record<string, Assumption>> {
  return { [key]: (config) => [config.flag('mamba_rms_norm', false) ? assumed : config.get(key)] };
}

export const falconH1: Architecture = {
  label: 'Falcon-H1',
  modelTypes: ['falcon_h1'],
  className: 'FalconH1ForCausalLM',
  gguf: 'falcon-h1',
  text: {
    ...DECODER,
    isScaledInGguf: true,
    defaults: {
      ...MAMBA_DEFAULTS,
      ...UNIT_MULTIPLIERS,
      max_position_embeddings: 8192,
      num_key_value_heads: 8,
      rms_norm_eps: 1e-5,
      mamba_norm_before_gate: true,
    },
    settings: [
      ...decoderSettings(),
      ...headSizeSettings({ default: evenHeadSize }),
      count('vocab_size', 'vocab_size'),
      ...mambaSettings(MAMBA_KEYS),
    ],
    assumes: {
      ...SILU,
      ...FREE_TIME_STEP,
      ...ofNorm('mamba_norm_before_gate', false),
      attention_bias: [false],
      mamba_conv_bias: [true],
      mamba_proj_bias: [false],
      projectors_bias: [false],
      mamba_use_mlp: [true],
    },
    layoutKeys: ['mamba_proj_bias', 'projectors_bias'],
    reads: [...MAMBA_IDLE_KEYS, 'mamba_d_ssm', 'mamba_d_head', 'mamba_rms_norm', 'mlp_bias', 'mlp_expansion_factor'],
    rules,
    extras: (config) => [mambaWidthExtra(mambaWidth(config)), ...ropeExtras(ropeParameters(config), headSize(config))],
    impliedSettings,
    fromGguf,
  },
  mlx: {
    ...MAMBA_IN_MLX,
    order: [
      'gate_proj',
      'up_proj',
      'down_proj',
      ...MAMBA_ORDER,
      ...ATTENTION_ORDER,
      'input_layernorm',
      'pre_ff_layernorm',
    ],
    follows: ['mamba_conv_bias', 'mamba_norm_before_gate', 'attention_bias'],
    assumes: ofNorm('mamba_n_groups', 1),
    config: mlxConfig,
  },
};
