// Matrices whose values are (level − zero) × scale, with one scale for each tile: GPTQ, AWQ, FP8, NVFP4 and others.

import type { Packing } from '../../tensor/packing.js';
import type { Values } from '../../tensor/values.js';
import type { LevelsName } from './levels.js';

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

export const wordsFor = (codes: number, bits: number): number => Math.ceil((codes * bits) / WORD_BITS);

/** The place, among the eight nibbles of its word, that AWQ gives a row. */
export const awqNibble = (row: number): number => ((row % AWQ_ROWS_PER_WORD) >> 1) + 4 * (row % 2);
