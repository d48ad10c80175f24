// Phi-3's LongRoPE: one divisor for each frequency in short texts, and another in long ones.
import { Kernels } from '../../kernels/kernels.js';
import type { Config } from '../../text/config.js';
import type { GgufExtras } from './architecture.js';
import type { Scalings } from './rope.js';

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

function attentionFactor(rope: Config): number {
  if (rope.has('attention_factor')) return rope.number('attention_factor');
  return usualAttentionFactor(rope.number('factor'), rope.size('original_max_position_embeddings'));
}

function longRope(rope: Config, dimensions: number): Partial<GgufExtras> {
  return {
    metadata: [['rope.scaling.attn_factor', 'float32', attentionFactor(rope)]],
    constants: [
      { name: LONG_FACTORS, values: divisors(rope, 'long_factor', dimensions) },
      { name: SHORT_FACTORS, values: divisors(rope, 'short_factor', dimensions) },
    ],
  };
}

/** Early Phi-3 configs say `su` or `yarn`, and transformers reads both as LongRoPE. */
export const PHI_SCALINGS: Scalings = new Map(['longrope', 'su', 'yarn'].map((type) => [type, longRope]));
