// bitsandbytes' 4-bit types and their codebooks.
import type { Kernels } from '../../kernels/kernels.js';

export type CodebookName = 'FP4' | 'NF4';

export interface BnbScheme {
  readonly codebook: CodebookName;
  /** Whether the absmax values are quantized too: double quantization. */
  readonly isNested: boolean;
}

export interface BnbType extends BnbScheme {
  readonly floatType: string;
}

/** As in `BNB_NF4_DQ`. */
export function bnbStem({ codebook, isNested }: BnbScheme): string {
  return isNested ? `BNB_${codebook}_DQ` : `BNB_${codebook}`;
}

/** Ends the name of the tensor that holds a weight's settings as JSON. */
export function stateSuffix(codebook: CodebookName): string {
  return `.quant_state.bitsandbytes__${codebook.toLowerCase()}`;
}

const f32 = Math.fround;

const FP4_MAGNITUDES = [0, 1 / 16, 8, 12, 4, 6, 2, 3];

/** Quantiles of the normal distribution, as f32 bits. */
const NF4_BITS = [
  0xbf800000, 0xbf3239b1, 0xbf066b30, 0xbeca32a0, 0xbe91a24d, 0xbe3d353f, 0xbdba7871, 0x00000000, 0x3da2faff,
  0x3e24cae3, 0x3e7c04dd, 0x3ead033a, 0x3ee1a4b8, 0x3f1007ab, 0x3f3913b3, 0x3f800000,
];

export const CODEBOOKS: Readonly<Record<CodebookName, Float32Array>> = {
  // Code 8 is a second +0, and 0 − 0 gives that.
  FP4: Float32Array.from([...FP4_MAGNITUDES, ...FP4_MAGNITUDES.map((size) => 0 - size)], (value) => value / 12),
  NF4: new Float32Array(Uint32Array.from(NF4_BITS).buffer),
};

/** From 0.1 to 1 as torch spaces them: from both ends, with one rounding for each point. */
function evenPoints(steps: number): number[] {
  const step = f32(f32(1 - f32(0.1)) / steps);
  return Array.from({ length: steps + 1 }, (_, index) =>
    index < Math.floor((steps + 1) / 2) ? f32(f32(0.1) + step * index) : f32(1 - step * (steps - index)),
  );
}

const DECADES = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1];

/** The 256 ascending values for the second quantization. Each decade has twice as many as the one below it. */
export function dynamicMap(): Float32Array {
  const magnitudes = DECADES.flatMap((decade, index) => {
    const points = evenPoints(2 ** index);
    const middles = points.slice(1).map((point, before) => f32(point + (points[before] as number)) / 2);
    return middles.map((middle) => f32(decade) * middle);
  });
  return Float32Array.from([...magnitudes, ...magnitudes.map((size) => -size), 0, 1]).sort();
}

/** See kernels/bnb/. */
export interface BnbKernels {
  codebook_address(): number;
  select_codebook(): void;
  /** For 4-bit codes, the first of each pair in the high half, that have one f32 scale for each `block`. */
  decode_codebook_apart(codes: number, scales: number, block: number, destination: number, count: number): void;
}

export function selectCodebook(kernels: Kernels, codebook: Float32Array): void {
  const own = kernels.ofScheme<BnbKernels>();
  kernels.floats(own.codebook_address(), codebook.length).set(codebook);
  own.select_codebook();
}
