// RoPE's settings in config.json, and what a GGUF holds for them: metadata, and for some scalings a vector of divisors.

import { WeightsmithError } from '../../errors.js';
import { Kernels } from '../../kernels/kernels.js';
import { CONFIG_NAME, type Config } from '../../text/config.js';
import { type GgufExtra, ignoredSetting, type MetadataEntry } from './architecture.js';

/** The kinds of RoPE scaling that llama.cpp runs for an architecture, by `rope_type`. */
export type Scalings = ReadonlyMap<string, Scaling>;
type Scaling = (rope: Config, dimensions: number) => GgufExtra;

export const DEFAULT_THETA = 10_000;
export const LLAMA3_DIVISORS = 'rope_freqs.weight';
const f32 = Math.fround;

/** Transformers 4 has `rope_theta` beside `rope_scaling`; 5 has both within `rope_parameters`. This gives the latter. */
export function ropeParameters(config: Config): Config {
  const rope = config.section(config.has('rope_scaling') ? 'rope_scaling' : 'rope_parameters');
  const theta = config.section('rope_parameters').number('rope_theta', config.number('rope_theta', DEFAULT_THETA));
  const context = config.size('original_max_position_embeddings', config.size('max_position_embeddings'));
  return rope.with({
    rope_type: rope.text('rope_type', rope.text('type', 'default')).toLowerCase(),
    rope_theta: rope.number('rope_theta', theta),
    original_max_position_embeddings: rope.size('original_max_position_embeddings', context),
  });
}

/**
 * The config as the layers of one kind have it, for `ropeParameters` and `rotaryDimensions`. Transformers 5 keeps a
 * section of `rope_parameters` for each kind. In 4, the scaling is that of the full layers alone.
 */
export function forLayersOfKind(config: Config, kind: 'full_attention' | 'sliding_attention'): Config {
  const parameters = config.section('rope_parameters');
  const own = parameters.has(kind) ? parameters.section(kind).values : undefined;
  if (kind === 'full_attention') return config.with({ rope_parameters: own ?? parameters.values });
  return config.with({ rope_parameters: own ?? { ...parameters.values, rope_type: 'default' }, rope_scaling: null });
}

/** RoPE's base in sliding layers, for an architecture in which llama.cpp does not scale them. */
export function slidingTheta(config: Config, fallback: number): number {
  const rope = config.section('rope_parameters').section('sliding_attention');
  const type = rope.text('rope_type', 'default');
  if (type === 'default') return rope.number('rope_theta', fallback);
  const found = `${rope.location} has the RoPE scaling type "${type}"`;
  throw new WeightsmithError('unsupported', `${found}, but llama.cpp never scales RoPE in sliding-window layers.`);
}

/** How much of each head is rotated, in architectures that may rotate only a part. */
export function rotaryDimensions(config: Config, headSize: number): number {
  const key = 'partial_rotary_factor';
  const rope = ropeParameters(config);
  const holder = rope.has(key) ? rope : config;
  const dimensions = Math.floor(headSize * holder.number(key, 1));
  if (dimensions > 0 && dimensions <= headSize && dimensions % 2 === 0) return dimensions;
  throw holder.fault(key, `a share of ${headSize} that is an even number above zero`);
}

function stretchedBy(type: string, rope: Config): MetadataEntry[] {
  return [
    ['rope.scaling.type', 'string', type],
    ['rope.scaling.factor', 'float32', rope.number('factor')],
  ];
}

/** YaRN's finer settings, each with the value that llama.cpp has built in. */
const YARN_BUILT_IN: Readonly<Record<string, unknown>> = {
  beta_fast: 32,
  beta_slow: 1,
  truncate: true,
  attention_factor: undefined,
  mscale_all_dim: undefined,
};

/** `carried` are the finer settings that the caller hands to llama.cpp. */
export function basicYarn(rope: Config, carried: readonly string[] = []): GgufExtra {
  const isLost = (key: string): boolean =>
    rope.has(key) && rope.get(key) !== YARN_BUILT_IN[key] && !carried.includes(key);
  const ignored = Object.keys(YARN_BUILT_IN).filter(isLost);
  return {
    metadata: [
      ...stretchedBy('yarn', rope),
      ['rope.scaling.original_context_length', 'uint32', rope.size('original_max_position_embeddings')],
    ],
    warnings: ignored.map((key) => ({
      code: 'setting-ignored',
      message: `${CONFIG_NAME} sets YaRN's ${key}, which llama.cpp does not read from a GGUF. See its --yarn-* flags.`,
    })),
  };
}

const NO_DYNAMIC = 'llama.cpp has no dynamic RoPE scaling: it matches transformers only up to max_position_embeddings.';

/**
 * Llama 3 slows long wavelengths by `factor`, leaves short ones alone, and blends between them.
 * Each operation is rounded to f32 as torch rounds it, which divides a number by a tensor through the reciprocal.
 */
export function llama3Divisors(rope: Config, dimensions: number): number[] {
  const factor = rope.number('factor', 8);
  const low = rope.number('low_freq_factor', 1);
  const high = rope.number('high_freq_factor', 4);
  const context = rope.size('original_max_position_embeddings');
  const kernels = new Kernels();

  function divisor(pair: number): number {
    const frequency = f32(1 / f32(kernels.pow(rope.number('rope_theta'), f32((2 * pair) / dimensions))));
    const wavelength = f32(f32(1 / frequency) * f32(2 * Math.PI));
    if (wavelength < context / high) return 1;
    if (wavelength > context / low) return factor;
    const turns = f32(f32(1 / wavelength) * context);
    const blend = f32(f32(turns - low) / (high - low));
    return 1 / f32(f32(f32(1 - blend) / factor) + blend);
  }

  return Array.from({ length: dimensions / 2 }, (_, pair) => divisor(pair));
}

function llama3(rope: Config, dimensions: number): GgufExtra {
  const values = llama3Divisors(rope, dimensions);
  if (!values.every((value) => value > 0 && Number.isFinite(value))) throw rope.fault('factor', 'a number above zero');
  return { constants: [{ name: LLAMA3_DIVISORS, values }] };
}

export const COMMON_SCALINGS: Scalings = new Map<string, Scaling>([
  ['linear', (rope) => ({ metadata: stretchedBy('linear', rope) })],
  ['yarn', (rope) => basicYarn(rope)],
  ['dynamic', () => ignoredSetting(NO_DYNAMIC)],
]);
export const LLAMA3_SCALINGS: Scalings = new Map([...COMMON_SCALINGS, ['llama3', llama3]]);

/** `dimensions` is how much of each head is rotated. */
export function ropeExtras(rope: Config, dimensions: number, scalings: Scalings = COMMON_SCALINGS): GgufExtra[] {
  const type = rope.text('rope_type');
  const scaling = type === 'default' ? {} : scalings.get(type)?.(rope, dimensions);
  if (!scaling) {
    const known = `Known types for this architecture: default, ${[...scalings.keys()].join(', ')}.`;
    throw new WeightsmithError(
      'unsupported',
      `${rope.location} has the RoPE scaling type "${type}", which cannot be written to GGUF. ${known}`,
    );
  }
  return [{ metadata: [['rope.freq_base', 'float32', rope.number('rope_theta')]] }, scaling];
}

// LongRoPE has one divisor for each frequency in short texts, and another in long ones.

export const LONG_FACTORS = 'rope_factors_long.weight';
export const SHORT_FACTORS = 'rope_factors_short.weight';

function divisors(rope: Config, key: string, dimensions: number): readonly number[] {
  const values = rope.numbers(key);
  if (values.length === dimensions / 2 && !values.includes(0)) return values;
  throw rope.fault(key, `${dimensions / 2} numbers above zero, one for each rotated pair`);
}

/** What transformers takes where the config gives none. */
export function usualAttentionFactor(stretch: number, originalContext: number): number {
  if (stretch <= 1) return 1;
  const kernels = new Kernels();
  return Math.sqrt(1 + kernels.log(stretch) / kernels.log(originalContext));
}

function longRope(rope: Config, dimensions: number): GgufExtra {
  const attentionFactor = rope.has('attention_factor')
    ? rope.number('attention_factor')
    : usualAttentionFactor(rope.number('factor'), rope.size('original_max_position_embeddings'));
  return {
    metadata: [['rope.scaling.attn_factor', 'float32', attentionFactor]],
    constants: [
      { name: LONG_FACTORS, values: divisors(rope, 'long_factor', dimensions) },
      { name: SHORT_FACTORS, values: divisors(rope, 'short_factor', dimensions) },
    ],
  };
}

/** Early configs say `su` or `yarn`, and transformers reads both as LongRoPE. */
export const LONG_ROPE_SCALINGS: Scalings = new Map(['longrope', 'su', 'yarn'].map((type) => [type, longRope]));

// Multimodal RoPE deals its frequencies in turn to time, height and width. In text all three are the position.

const DEFAULT_SECTIONS = [11, 11, 10];
const AXES = 3;

/** A pair whose axis has had its share goes to time in transformers, and stays unrotated in llama.cpp. */
function rotatesEveryPair(sections: readonly number[], dimensions: number): boolean {
  const total = sections.reduce((sum, size) => sum + size, 0);
  const dealt = Math.min(total, dimensions / 2);
  const turnsOf = (axis: number): number => Math.ceil((dealt - axis) / AXES);
  return sections.slice(0, AXES).every((size, axis) => size >= turnsOf(axis));
}

/** llama.cpp has a fourth axis, which these models leave empty. */
export function sectionsFromGguf(stored: Config): readonly number[] {
  const sections = stored.numbers('rope.dimension_sections');
  if (sections.length >= AXES && sections.slice(AXES).every((size) => size === 0)) return sections.slice(0, AXES);
  throw stored.fault('rope.dimension_sections', 'three sizes and a zero');
}

export function sectionExtra(rope: Config, dimensions: number): GgufExtra {
  const sections = rope.numbers('mrope_section', DEFAULT_SECTIONS);
  const isWhole = sections.every(Number.isInteger) && sections.some((size) => size > 0);
  if (!isWhole || ![AXES, AXES + 1].includes(sections.length)) throw rope.fault('mrope_section', 'three whole numbers');
  const uneven = `${CONFIG_NAME} has an uneven mrope_section, with which llama.cpp leaves some frequencies unrotated.`;
  const { warnings } = rotatesEveryPair(sections, dimensions) ? {} : ignoredSetting(uneven);
  return { metadata: [['rope.dimension_sections', 'int32', [...sections, 0].slice(0, AXES + 1)]], warnings };
}
