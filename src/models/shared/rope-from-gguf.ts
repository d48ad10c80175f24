// RoPE's settings from a GGUF, under transformers 4's keys, which 5 and mlx-lm read too.

import { WeightsmithError } from '../../errors.js';
import { Kernels } from '../../kernels/kernels.js';
import { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { type Literal, pythonFloat } from '../../text/json-document.js';
import type { StoredModel } from './architecture.js';
import { headSize } from './attention.js';
import {
  DEFAULT_THETA,
  LLAMA3_DIVISORS,
  LONG_FACTORS,
  llama3Divisors,
  SHORT_FACTORS,
  usualAttentionFactor,
} from './rope.js';

/** llama.cpp's converter records these, though llama.cpp does not apply them. */
export const YARN_KEYS = {
  beta_fast: 'yarn_beta_fast',
  beta_slow: 'yarn_beta_slow',
  attention_factor: 'yarn_attn_factor',
};

export const YARN_TRUNCATE = 'rope.scaling.yarn_truncate';

export function inexpressible(stored: Config, finding: string): WeightsmithError {
  const remedy = 'For the weights alone, name a .safetensors file as the destination.';
  return new WeightsmithError(
    'unsupported',
    `${stored.location} ${finding}, which config.json cannot express. ${remedy}`,
  );
}

type StoredSizes = Pick<StoredModel, 'settings' | 'stored'>;

function rotatedDimensions({ settings, stored }: StoredSizes, key = 'rope.dimension_count'): number {
  const dimensions = stored.size(key, headSize(settings));
  if (dimensions <= headSize(settings) && dimensions % 2 === 0) return dimensions;
  throw stored.fault(key, `an even number up to ${headSize(settings)}`);
}

/** transformers rounds the product with the head's size down, so a share that falls just short is nudged up. */
export function partialRotaryFactor(model: StoredSizes, key?: string): Literal {
  const [dimensions, size] = [rotatedDimensions(model, key), headSize(model.settings)];
  const share = dimensions / size;
  return pythonFloat(Math.floor(size * share) === dimensions ? share : share * (1 + Number.EPSILON));
}

function divisorsOf(model: StoredModel, name: string): readonly number[] {
  const values = model.vectors.get(name) ?? [];
  const pairs = rotatedDimensions(model) / 2;
  if (values.length === pairs && values.every((value) => value > 0 && Number.isFinite(value))) return values;
  throw inexpressible(model.stored, `goes with a ${name} that is not ${pairs} F32 numbers above zero`);
}

export function originalContext({ settings, stored }: StoredModel): number {
  return stored.size('rope.scaling.original_context_length', settings.size('max_position_embeddings'));
}

function llama3(model: StoredModel): JsonObject {
  const divisors = divisorsOf(model, LLAMA3_DIVISORS);
  const scaling = findLlama3Scaling(divisors, model.stored.number('rope.freq_base', DEFAULT_THETA));
  if (!scaling) throw inexpressible(model.stored, `goes with a ${LLAMA3_DIVISORS} that is not Llama 3's scaling`);
  return {
    rope_type: 'llama3',
    factor: pythonFloat(scaling.factor),
    low_freq_factor: pythonFloat(scaling.low_freq_factor),
    high_freq_factor: pythonFloat(scaling.high_freq_factor),
    original_max_position_embeddings: scaling.original_max_position_embeddings,
  };
}

/** With no key to spare, since transformers 4 takes just these three. */
function longRope(model: StoredModel): JsonObject {
  const original = originalContext(model);
  const usual = usualAttentionFactor(model.settings.size('max_position_embeddings') / original, original);
  const factor = model.stored.number('rope.scaling.attn_factor', 1);
  return {
    type: 'longrope',
    long_factor: divisorsOf(model, LONG_FACTORS).map(pythonFloat),
    short_factor: divisorsOf(model, SHORT_FACTORS).map(pythonFloat),
    ...(Math.abs(factor / usual - 1) > 1e-6 && { attention_factor: pythonFloat(factor) }),
  };
}

/** As llama.cpp reads it: a factor without a type is linear, and one of zero is none. */
function stretching(model: StoredModel): JsonObject | undefined {
  const { stored } = model;
  const type = stored.text('rope.scaling.type', 'linear');
  const factor = stored.number('rope.scaling.factor', stored.number('rope.scale_linear', 0));
  if (type === 'none' || factor === 0 || factor === 1) return undefined;
  const scaling = { rope_type: type, factor: pythonFloat(factor) };
  if (type === 'linear') return scaling;
  if (type !== 'yarn') throw inexpressible(stored, `has a factor for the RoPE scaling type "${type}"`);
  const finer = Object.entries(YARN_KEYS)
    .filter(([, key]) => stored.has(`rope.scaling.${key}`))
    .map(([name, key]) => [name, pythonFloat(stored.number(`rope.scaling.${key}`))]);
  return {
    ...scaling,
    original_max_position_embeddings: originalContext(model),
    ...Object.fromEntries(finer),
    ...(stored.has(YARN_TRUNCATE) && { truncate: stored.flag(YARN_TRUNCATE, true) }),
  };
}

export function ropeTheta({ stored }: StoredModel, key = 'rope.freq_base'): Literal {
  return pythonFloat(stored.number(key, DEFAULT_THETA));
}

/** `types` are those that transformers runs for the architecture. */
export function ropeScaling(model: StoredModel, types: readonly string[] = ['linear', 'yarn']): JsonObject | null {
  const { vectors, stored } = model;
  const found = [
    stretching(model),
    vectors.has(LLAMA3_DIVISORS) ? llama3(model) : undefined,
    vectors.has(LONG_FACTORS) || vectors.has(SHORT_FACTORS) ? longRope(model) : undefined,
  ].filter((scaling) => scaling !== undefined);
  const foundTypes = found.map((scaling) => String(scaling.rope_type ?? scaling.type));
  if (found.length <= 1 && foundTypes.every((type) => types.includes(type))) return found[0] ?? null;
  throw inexpressible(stored, `has ${foundTypes.join(' and ')} RoPE scaling`);
}

/** For architectures that rotate the whole of each head. */
export function ropeFromGguf(model: StoredModel, types?: readonly string[]): JsonObject {
  const dimensions = rotatedDimensions(model);
  if (dimensions !== headSize(model.settings)) {
    throw inexpressible(model.stored, `rotates only ${dimensions} of each head's ${headSize(model.settings)} values`);
  }
  return { rope_theta: ropeTheta(model), rope_scaling: ropeScaling(model, types) };
}

/** transformers 5's `rope_parameters` by kind of layer, where the sliding ones are not scaled. */
export function ropeByKind(model: StoredModel, scaling: JsonObject | null) {
  const theta = ropeTheta(model);
  const sliding = model.stored.has('rope.freq_base_swa') ? ropeTheta(model, 'rope.freq_base_swa') : theta;
  return {
    full_attention: { rope_type: 'default', ...scaling, rope_theta: theta },
    sliding_attention: { rope_type: 'default', rope_theta: sliding },
  };
}

// Llama 3's RoPE scaling, from the divisors that a GGUF holds in its place.
// Against frequency, 1 / divisor is flat at 1 / factor, rises in a line, and is flat at 1. The two bends give the settings.

type Llama3Scaling = Readonly<
  Record<'factor' | 'low_freq_factor' | 'high_freq_factor' | 'original_max_position_embeddings', number>
>;

interface Point {
  readonly frequency: number;
  readonly share: number;
}

/** As in every model that Meta published. */
const USUAL = { low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192 };
/** A divisor is a chain of f32 operations, whose rounding the factor magnifies. */
const TOLERANCE = 1e-4;
/** Round settings are tried first. */
const DIGITS = [3, 8];

/** Pairs of points that may lie on the slope. With fewer than two inside it, a neighbour has to serve as a bend. */
function slopesOf(points: readonly Point[], factor: number): Point[][] {
  const first = points.findIndex(({ share }) => share < 1);
  const end = points.findIndex(({ share }) => share === 1 / factor);
  const spans = [
    [first, end - 1],
    [first - 1, first],
    [end - 1, end],
  ];
  return spans.map((span) => span.flatMap((index) => points[index] ?? []));
}

/** Only the ratios of the context to the low and high factors matter, so the low one is put as near to 1 as it can be. */
function scalingsThrough([a, b]: readonly Point[], factor: number): Llama3Scaling[] {
  if (!a || !b) return [];
  const slope = (a.share - b.share) / (a.frequency - b.frequency);
  const wavelengthAt = (share: number): number => (2 * Math.PI) / (a.frequency + (share - a.share) / slope);
  const context = Math.round(wavelengthAt(1 / factor));
  if (!(context >= 1 && context < 2 ** 32 && slope > 0)) return [];
  return DIGITS.map((digits) => ({
    factor,
    low_freq_factor: Number((context / wavelengthAt(1 / factor)).toPrecision(digits)),
    high_freq_factor: Number((context / wavelengthAt(1)).toPrecision(digits)),
    original_max_position_embeddings: context,
  }));
}

/** Settings that give these divisors again, if there are any. */
export function findLlama3Scaling(divisors: readonly number[], theta: number): Llama3Scaling | undefined {
  const factor = divisors.at(-1) ?? 1;
  const kernels = new Kernels();
  const points = divisors.map((divisor, pair) => ({
    frequency: 1 / kernels.pow(theta, pair / divisors.length),
    share: 1 / divisor,
  }));

  function fits(scaling: Llama3Scaling): boolean {
    const rope = new Config({ ...scaling, rope_theta: theta }, 'RoPE scaling');
    const computed = llama3Divisors(rope, 2 * divisors.length);
    return divisors.every((divisor, pair) => Math.abs((computed[pair] as number) / divisor - 1) < TOLERANCE);
  }

  const fitted = slopesOf(points, factor).flatMap((slope) => scalingsThrough(slope, factor));
  return [{ factor, ...USUAL }, ...fitted].find(fits);
}
