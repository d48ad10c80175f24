// Mamba-2's mixer: a projection, a short convolution, a state for each head, a gated norm and a projection back.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import { wordsIn } from '../../text/phrases.js';
import type { Assumption, GgufExtra, MetadataEntry, Setting, TextModel } from './architecture.js';
import { count, outerRules } from './decoder.js';
import { convolution, mlxConvolutions } from './hybrid.js';
import { type Rule, renamedInHf, tensor, weight } from './rules.js';

/** A family's config keys for it. */
export interface MambaKeys {
  readonly heads: string;
  readonly headSize: string;
  readonly groups: string;
  readonly state: string;
  readonly kernel: string;
  readonly convolutionBias: string;
}

/** As most hybrids have them. */
export const MAMBA_KEYS: MambaKeys = {
  heads: 'mamba_n_heads',
  headSize: 'mamba_d_head',
  groups: 'mamba_n_groups',
  state: 'mamba_d_state',
  kernel: 'mamba_d_conv',
  convolutionBias: 'mamba_conv_bias',
};

export const MAMBA_DEFAULTS = {
  mamba_n_heads: 128,
  mamba_n_groups: 1,
  mamba_d_state: 256,
  mamba_d_conv: 4,
  mamba_expand: 2,
  mamba_conv_bias: true,
  mamba_proj_bias: false,
};

/** These only choose a kernel, or how the weights began. */
export const MAMBA_IDLE_KEYS = wordsIn(`
  chunk_size mamba_chunk_size use_mamba_kernels mamba_ssm_cache_dtype num_logits_to_keep residual_in_fp32 init_method
  rescale_prenorm_residual time_step_min time_step_max time_step_floor time_step_rank time_step_init_scheme time_step_scale
`);

/** What llama.cpp's converter states for a model without positions, which has no limit of its own. */
export const UNLIMITED_CONTEXT: MetadataEntry = ['context_length', 'uint32', 2 ** 20];

export const NEGATE_EXP: Step = { kind: 'map', map: 'negate-exp' };

export function mambaSettings({ heads, groups, state, kernel }: MambaKeys): Setting[] {
  return [
    count(kernel, 'ssm.conv_kernel'),
    count(state, 'ssm.state_size'),
    count(groups, 'ssm.group_count'),
    // The key is Mamba-1's.
    count(heads, 'ssm.time_step_rank'),
  ];
}

export function mambaWidthExtra(width: number): GgufExtra {
  return { metadata: [['ssm.inner_size', 'uint32', width]] };
}

/** The size of a head, which a GGUF gives by the mixer's width. */
export function impliedByMamba(stored: Config, keys: MambaKeys): JsonObject {
  const heads = stored.size('ssm.time_step_rank');
  const headSize = stored.size('ssm.inner_size') / heads;
  if (Number.isInteger(headSize)) return { [keys.headSize]: headSize };
  throw stored.fault('ssm.inner_size', `a multiple of ${heads} heads`);
}

/** The rows of the first projection: the gate, the input, the state's input and output, and each head's time step. */
export function mambaSections(config: Config, keys: MambaKeys, width: number): number[] {
  const states = config.size(keys.groups) * config.size(keys.state);
  return [width, width, states, states, config.size(keys.heads)];
}

/** The rules within the mixer's module. */
export function mambaMixer(config: Config, keys: MambaKeys, width: number, { hasNorm = true } = {}): Rule[] {
  const hidden = config.size('hidden_size');
  const heads = config.size(keys.heads);
  const groups = config.size(keys.groups);
  if (width % heads !== 0) throw config.fault(keys.heads, `a number that divides the width of ${width}`);
  if (heads % groups !== 0) throw config.fault(keys.groups, `a number that divides ${heads} heads`);
  const channels = width + 2 * groups * config.size(keys.state);
  const kernels = convolution('conv1d', 'ssm_conv1d', channels, config.size(keys.kernel));
  const bias = tensor('convolution', 'conv1d.bias', 'ssm_conv1d.bias', [channels]);
  const asColumn: Step = { kind: 'add-axis', axis: 1 };
  const norm = weight('norm', 'norm', 'ssm_norm', [width], [{ kind: 'unflatten', axis: 0, count: groups }]);
  return [
    weight('projection', 'in_proj', 'ssm_in', [width + channels + heads, hidden]),
    kernels,
    ...(config.flag(keys.convolutionBias, true) ? [bias] : []),
    tensor('state', 'dt_bias', 'ssm_dt.bias', [heads]),
    tensor('state', 'A_log', 'ssm_a', [heads], [asColumn, NEGATE_EXP]),
    tensor('state', 'D', 'ssm_d', [heads], [asColumn]),
    ...(hasNorm ? [norm] : []),
    weight('projection', 'out_proj', 'ssm_out', [hidden, width]),
  ];
}

/** For Mamba's own names of the embedding, the last norm and the head. */
export function backboneRules(config: Config): Rule[] {
  const names = (name: string): string =>
    name.replace('model.embed_tokens', 'backbone.embeddings').replace('model.norm', 'backbone.norm_f');
  return renamedInHf(outerRules(config), names);
}

export const BACKBONE: Pick<TextModel, 'prefixes' | 'embedding'> = {
  prefixes: [
    ['', 'backbone.'],
    ['model.', 'backbone.'],
    ['model.', ''],
  ],
  embedding: 'backbone.embeddings.weight',
};

// transformers and mlx-lm clamp each time step to `time_step_limit`, and llama.cpp does not.

/** Stands for infinity, which JSON lacks. */
const NO_LIMIT = 1e30;

function isUnlimited(limit: unknown): boolean {
  if (!Array.isArray(limit)) return false;
  const [low, high] = limit;
  // transformers 5 saves infinity as an object.
  return low === 0 && (isJsonObject(high) || high >= NO_LIMIT);
}

export const FREE_TIME_STEP: Readonly<Record<string, Assumption>> = {
  time_step_limit: (config) => {
    const limit = config.get('time_step_limit');
    return isUnlimited(limit) ? [[0, NO_LIMIT], limit] : [[0, NO_LIMIT]];
  },
};

/** For a config that has no limit, where mlx-lm needs one or would take its own. */
export const NO_TIME_STEP_LIMIT = { time_step_limit: [pythonFloat(0), pythonFloat(NO_LIMIT)] };

export const MAMBA_ORDER = ['conv1d', 'in_proj', 'dt_bias', 'A_log', 'D', 'norm', 'out_proj'];
export const MAMBA_IN_MLX = mlxConvolutions(/\.conv1d\.weight$/);
