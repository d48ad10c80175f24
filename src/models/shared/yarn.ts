// YaRN with its multipliers, and the attention temperature that goes with it.
// YaRN lengthens the rotated part of Q and K. llama.cpp works that magnitude out from the stretch and a log multiplier,
// and then multiplies it by `attn_factor`, which can therefore make up for any difference from transformers.

import { WeightsmithError } from '../../errors.js';
import { Kernels } from '../../kernels/kernels.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { type Literal, pythonFloat } from '../../text/json-document.js';
import type { GgufExtra, MetadataEntry, StoredModel } from './architecture.js';
import { basicYarn, COMMON_SCALINGS, type Scalings } from './rope.js';
import { originalContext, ropeFromGguf, ropeScaling, YARN_KEYS, YARN_TRUNCATE } from './rope-from-gguf.js';

/** What llama.cpp reads for an architecture, besides the stretch and the original context. */
export interface YarnReading {
  /** Whether it reads `beta_fast` and `beta_slow`. */
  readonly betas?: boolean;
  /**
   * How it takes `mscale_all_dim`. `plain` is stored as it is. `latent` is stored as a tenth, and also scales the scores
   * of attention. `latent-cancelled` is the same, but llama.cpp takes it for `mscale` too.
   */
  readonly logMultiplier?: 'plain' | 'latent' | 'latent-cancelled';
}

const LOG_MULTIPLIER = 'rope.scaling.yarn_log_multiplier';
const CORRECTION = 'rope.scaling.attn_factor';
const TEMPERATURE = 'attention.temperature_scale';
const TEMPERATURE_LENGTH = 'attention.temperature_length';

const isLatent = ({ logMultiplier }: YarnReading): boolean => logMultiplier !== undefined && logMultiplier !== 'plain';
const isNear = (a: number, b: number): boolean => Math.abs(a / b - 1) < 1e-6;

function mscaleOf(stretch: number, multiplier = 1): number {
  return stretch <= 1 ? 1 : 1 + 0.1 * multiplier * new Kernels().log(stretch);
}

function magnitudeInTransformers(rope: Config): number {
  if (rope.has('attention_factor')) return rope.number('attention_factor');
  const [stretch, mscale, allDim] = [rope.number('factor'), rope.number('mscale', 0), rope.number('mscale_all_dim', 0)];
  return mscale > 0 && allDim > 0 ? mscaleOf(stretch, mscale) / mscaleOf(stretch, allDim) : mscaleOf(stretch);
}

function magnitudeInLlamaCpp(stretch: number, allDim: number, { logMultiplier }: YarnReading): number {
  if (!logMultiplier || allDim === 0) return mscaleOf(stretch);
  return logMultiplier === 'latent-cancelled' ? 1 : mscaleOf(stretch) / mscaleOf(stretch, allDim);
}

/** Whether a RoPE section, as it is written, has an `attention_factor` other than the one that its other keys give. */
export function needsAttentionFactor(rope: Config): boolean {
  if (!rope.has('attention_factor')) return false;
  if ((rope.get('rope_type') ?? rope.get('type')) !== 'yarn' || !rope.has('factor')) return true;
  return !isNear(rope.number('attention_factor'), magnitudeInTransformers(rope.with({ attention_factor: null })));
}

/** As llama.cpp's converter records them, read or not. */
function finerSettings(rope: Config): MetadataEntry[] {
  const entries = Object.entries(YARN_KEYS)
    .filter(([name]) => rope.has(name))
    .map(([name, key]): MetadataEntry => [`rope.scaling.${key}`, 'float32', rope.number(name)]);
  if (rope.has('truncate')) entries.push([YARN_TRUNCATE, 'bool', rope.flag('truncate', true)]);
  return entries;
}

function multipliers(rope: Config, reading: YarnReading): MetadataEntry[] {
  const allDim = rope.number('mscale_all_dim', 0);
  const magnitude = magnitudeInTransformers(rope);
  if (isLatent(reading) && !isNear(magnitude, 1)) {
    const found = `${rope.location} has YaRN without equal mscale and mscale_all_dim, or with an attention_factor`;
    const effect = 'llama.cpp would scale the whole of each head by that, and transformers only the rotated part';
    throw new WeightsmithError('unsupported', `${found}: ${effect}.`);
  }
  const entries: MetadataEntry[] = [];
  if (reading.logMultiplier && rope.has('mscale_all_dim')) {
    entries.push([LOG_MULTIPLIER, 'float32', isLatent(reading) ? 0.1 * allDim : allDim]);
  }
  const correction = magnitude / magnitudeInLlamaCpp(rope.number('factor'), allDim, reading);
  if (!isNear(correction, 1)) entries.push([CORRECTION, 'float32', correction]);
  return entries;
}

/** `scalings` for `ropeExtras`, with a YaRN whose magnitude is that of transformers. */
export function yarnScalings(reading: YarnReading = {}, scalings: Scalings = COMMON_SCALINGS): Scalings {
  function yarn(rope: Config): GgufExtra {
    const betas = reading.betas ? ['beta_fast', 'beta_slow'] : [];
    const { metadata = [], warnings } = basicYarn(rope, ['attention_factor', 'mscale_all_dim', ...betas]);
    return { metadata: [...metadata, ...finerSettings(rope), ...multipliers(rope, reading)], warnings };
  }
  return new Map([...scalings, ['yarn', yarn]]);
}

function multipliersFromGguf({ stored }: StoredModel, reading: YarnReading): JsonObject {
  const stretch = stored.number('rope.scaling.factor');
  const rounded = (value: number): Literal => pythonFloat(Number(value.toPrecision(6)));
  const allDim = reading.logMultiplier ? stored.number(LOG_MULTIPLIER, 0) * (isLatent(reading) ? 10 : 1) : 0;
  const correction = stored.number(CORRECTION, 1);
  if (allDim > 0 && isLatent(reading)) return { mscale: rounded(allDim), mscale_all_dim: rounded(allDim) };
  if (allDim > 0 && stretch > 1) {
    const mscale = (correction * mscaleOf(stretch) - 1) / (mscaleOf(stretch) - 1);
    return { mscale: rounded(mscale), mscale_all_dim: rounded(allDim) };
  }
  if (correction === 1 || stored.has(`rope.scaling.${YARN_KEYS.attention_factor}`)) return {};
  return { attention_factor: rounded(correction * mscaleOf(stretch)) };
}

/** The inverse of `yarnScalings`: `ropeScaling` with the multipliers. */
export function yarnScalingFromGguf(
  model: StoredModel,
  reading: YarnReading = {},
  types?: readonly string[],
): JsonObject | null {
  const scaling = ropeScaling(model, types);
  return scaling?.rope_type === 'yarn' ? { ...scaling, ...multipliersFromGguf(model, reading) } : scaling;
}

/** `ropeFromGguf` for a family that writes `yarnScalings()`. */
export function yarnRopeFromGguf(model: StoredModel, types?: readonly string[]): JsonObject {
  return { ...ropeFromGguf(model, types), rope_scaling: yarnScalingFromGguf(model, {}, types) };
}

/**
 * Queries grow with the logarithm of how many original contexts lie before them. For latent attention, llama.cpp takes
 * that length from a key of its own.
 */
export function temperatureExtra(rope: Config, reading: YarnReading): GgufExtra {
  if (!rope.has('llama_4_scaling_beta')) return {};
  const metadata: MetadataEntry[] = [[TEMPERATURE, 'float32', rope.number('llama_4_scaling_beta')]];
  const length = isLatent(reading) ? TEMPERATURE_LENGTH : 'rope.scaling.original_context_length';
  return { metadata: [...metadata, [length, 'uint32', rope.size('original_max_position_embeddings')]] };
}

/** Keys for `rope_parameters`. Without the key in the GGUF, the temperature does nothing. */
export function temperatureFromGguf(model: StoredModel): JsonObject {
  return {
    llama_4_scaling_beta: pythonFloat(model.stored.number(TEMPERATURE, 0)),
    original_max_position_embeddings: model.stored.size(TEMPERATURE_LENGTH, originalContext(model)),
  };
}
