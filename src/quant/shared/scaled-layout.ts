// Matrices whose values are (level − zero) × scale, with one scale for each tile: GPTQ, AWQ, FP8, NVFP4 and others.

import { valueCount } from '../../tensor/encoding.js';
import type { Packing, Values } from '../../tensor/values.js';

export const WORD_BITS = 32;
export const AWQ_ROWS_PER_WORD = 8;

/**
 * `rows`: each row is a stream of bits, padded to whole stored values. `signed`: one signed byte for each code.
 * `gptq`: the words of `rows`, transposed. `awq`: transposed, with eight rows in each word.
 */
export type CodeLayout = 'rows' | 'signed' | 'gptq' | 'awq';

/**
 * `signed`: one byte beside each scale, counted from the middle code. The others are streams of bits that run down the
 * rows, one for each group: `awq` in its own order, `less-one` with one taken from each zero, and `less-one-borrowing`
 * with the ones taken from a whole word at once.
 */
export type ZeroLayout = 'signed' | 'packed' | 'awq' | 'less-one' | 'less-one-borrowing';

export interface Scaled extends Packing {
  readonly kind: 'scaled';
  /**
   * `scales` and the optional `zeros` have a column for each group. `groups` gives each column's group, and `global` is one
   * number for all the scales.
   */
  readonly operands: Readonly<Record<'codes' | 'scales', Values>> & Readonly<Record<string, Values>>;
  /** Names the weight in errors. */
  readonly label: string;
  readonly matrices: number;
  readonly rows: number;
  readonly columns: number;
  readonly tile: { readonly rows: number; readonly columns: number };
  readonly bits: number;
  readonly levels: LevelsName;
  readonly codeLayout: CodeLayout;
  /** Without it, an integer's zero is the middle code. */
  readonly zeroLayout?: ZeroLayout;
  readonly dividesByGlobal?: boolean;
  /** Set where a value is level ÷ scale. Such levels have no zero. */
  readonly dividesByScales?: boolean;
  /** Multiplies each value last. */
  readonly factor?: number;
}

/** Some rows of one matrix. */
export interface Band {
  readonly matrix: number;
  readonly row: number;
  readonly rows: number;
}

/** The sizes of a matrix, or of a stack of them. */
export function stackSizes(shape: readonly number[]): { matrices: number; rows: number; columns: number } {
  return { matrices: valueCount(shape.slice(0, -2)), rows: shape.at(-2) ?? 1, columns: shape.at(-1) ?? 1 };
}

export const wordsFor = (codes: number, bits: number): number => Math.ceil((codes * bits) / WORD_BITS);

/** The place, among the eight nibbles of its word, that AWQ gives a row. */
export const awqNibble = (row: number): number => ((row % AWQ_ROWS_PER_WORD) >> 1) + 4 * (row % 2);

const everyCode = (level: (code: number) => number): Float32Array =>
  Float32Array.from({ length: 256 }, (_, code) => level(code));

/** `special` gives the magnitudes that the format sets aside, by their bits. */
function smallFloat(exponentBits: number, mantissaBits: number, special: Record<number, number> = {}): Float32Array {
  const signBit = 1 << (exponentBits + mantissaBits);
  const steps = 1 << mantissaBits;
  const bias = (1 << (exponentBits - 1)) - 1;
  return everyCode((code) => {
    const bits = code % signBit;
    const exponent = bits >> mantissaBits;
    const significand = (bits % steps) / steps + Math.min(exponent, 1);
    const magnitude = special[bits] ?? significand * 2 ** (Math.max(exponent, 1) - bias);
    return code & signBit ? -magnitude : magnitude;
  });
}

const MAKERS = {
  INTEGER: () => everyCode((code) => code),
  E2M1: () => smallFloat(2, 1),
  F8_E4M3: () => smallFloat(4, 3, { 127: NaN }),
  F8_E5M2: () => smallFloat(5, 2, { 124: Infinity, 125: NaN, 126: NaN, 127: NaN }),
  F8_E8M0: () => everyCode((code) => (code === 255 ? NaN : 2 ** (code - 127))),
};

export type LevelsName = keyof typeof MAKERS;

const made: Partial<Record<LevelsName, Float32Array>> = {};

/** The number that each one-byte code stands for. */
export function levelsOf(name: LevelsName): Float32Array {
  made[name] ??= MAKERS[name]();
  return made[name];
}
