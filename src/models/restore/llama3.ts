// Llama 3's RoPE scaling, from the divisors that a GGUF holds in its place.
// Against frequency, 1 / divisor is flat at 1 / factor, rises in a line, and is flat at 1. The two bends give the settings.
import { Kernels } from '../../encodings/kernels.js';
import { Config } from '../config.js';
import { llama3Divisors } from '../rope.js';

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
