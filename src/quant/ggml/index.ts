// llama.cpp's types. One row holds all the facts of a type; the presets that mix them are in src/recipes.

import {
  blockEncoding,
  byteLength,
  type Encoding,
  encodingOf,
  LARGEST_BLOCK,
  type Repacker,
} from '../../tensor/encoding.js';
import { repacks } from '../../tensor/repack.js';
import type { View } from '../../tensor/view.js';
import { type NoiseModel, type QuantScheme, type QuantType, symmetric, withOffset } from '../shared/scheme.js';

type Row = readonly [
  /** Its number in a GGUF file. */
  id: number,
  blockValues: number,
  blockBytes: number,
  /** `ternary` and `one-bit` keep only a sign, or a sign and zero, and suit only models that were trained so. */
  encoder: 'none' | 'rounds' | 'searches' | 'ternary' | 'one-bit',
  /** `refines` is `optional`, for a type that has a refined encoder too. */
  importance: QuantType['importance'] | 'refines',
  /** llama.cpp's stand-in where rows are not whole blocks. */
  fallback: string,
  /** `fit` tries it by default for `wide` rows, which are whole blocks of 256, or for the other, `narrow` ones. */
  triedByFit: 'never' | 'wide' | 'narrow' | 'always',
  noise: NoiseModel,
  /** What lets it be repacked or checked without decoding. */
  shortcuts: Pick<Encoding, 'grid' | 'sameBlocks' | 'f16ScalesAt'>,
];

/** See kernels/repack.ts. */
type GgmlKernels = Record<
  'ggml_to_grid' | 'grid_to_ggml',
  (source: number, target: number, count: number, bits: number, hasMinimum: boolean) => void
>;

function grid(bits: number, zero: 'symmetric' | 'offset'): Pick<Encoding, 'grid'> {
  const isSymmetric = zero === 'symmetric';
  const toGrid: Repacker = (kernels, ...at) => kernels.ofScheme<GgmlKernels>().ggml_to_grid(...at, bits, !isSymmetric);
  const fromGrid: Repacker = (kernels, ...at) =>
    kernels.ofScheme<GgmlKernels>().grid_to_ggml(...at, bits, !isSymmetric);
  return { grid: { bits, group: 32, isSymmetric, floatType: 'F16', isRequantizedByReference: true, toGrid, fromGrid } };
}

/** Other schemes' MXFP4 is loaded as these blocks, so it is only copied. */
const MXFP4_BLOCKS: Encoding['sameBlocks'] = {
  encoding: 'MXFP4',
  from: (kernels, source, target, count) => kernels.copy(source, target, byteLength('MXFP4', count)),
};

const scalesAt = (...offsets: number[]): Pick<Encoding, 'f16ScalesAt'> => ({ f16ScalesAt: offsets });

/** Of two grids with the same bits, the smaller comes first. */
const ROWS: Readonly<Record<string, Row>> = {
  Q4_0: [2, 32, 18, 'rounds', 'refines', 'F16', 'narrow', symmetric(32, 15, 8), grid(4, 'symmetric')],
  Q4_1: [3, 32, 20, 'rounds', 'refines', 'F16', 'narrow', withOffset(32, 15, 15), grid(4, 'offset')],
  Q5_0: [6, 32, 22, 'rounds', 'refines', 'F16', 'narrow', symmetric(32, 31, 16), grid(5, 'symmetric')],
  Q5_1: [7, 32, 24, 'rounds', 'refines', 'F16', 'narrow', withOffset(32, 31, 31), grid(5, 'offset')],
  Q8_0: [8, 32, 34, 'rounds', 'ignored', 'F16', 'always', symmetric(32, 254, 127), grid(8, 'symmetric')],
  Q8_1: [9, 32, 36, 'none', 'ignored', 'F16', 'never', symmetric(32, 254, 127), {}],
  Q2_K: [10, 256, 84, 'searches', 'refines', 'Q4_0', 'wide', withOffset(16, 3, 3 * 15), scalesAt(80, 82)],
  Q3_K: [11, 256, 110, 'searches', 'refines', 'Q4_0', 'wide', symmetric(16, 7, 4 * 32), scalesAt(108)],
  Q4_K: [12, 256, 144, 'searches', 'refines', 'Q5_0', 'wide', withOffset(32, 15, 15 * 63), scalesAt(0, 2)],
  Q5_K: [13, 256, 176, 'searches', 'refines', 'Q5_1', 'wide', withOffset(32, 31, 31 * 63), scalesAt(0, 2)],
  Q6_K: [14, 256, 210, 'searches', 'refines', 'Q8_0', 'wide', symmetric(16, 63, 32 * 128), scalesAt(208)],
  Q8_K: [15, 256, 292, 'none', 'ignored', 'F16', 'never', symmetric(256, 254), {}],
  IQ2_XXS: [16, 256, 66, 'searches', 'required', 'IQ4_NL', 'never', symmetric(32, 3.5, 166), {}],
  IQ2_XS: [17, 256, 74, 'searches', 'required', 'IQ4_NL', 'never', symmetric(16, 3.5, 166), {}],
  IQ3_XXS: [18, 256, 98, 'searches', 'expected', 'IQ4_NL', 'never', symmetric(32, 6, 480), {}],
  IQ1_S: [19, 256, 50, 'searches', 'required', 'IQ4_NL', 'never', symmetric(32, 2.5, 15), {}],
  IQ4_NL: [20, 32, 18, 'searches', 'optional', 'F16', 'narrow', symmetric(32, 15, 127), {}],
  IQ3_S: [21, 256, 110, 'searches', 'optional', 'IQ4_NL', 'never', symmetric(32, 7, 15 * 31), {}],
  IQ2_S: [22, 256, 82, 'searches', 'expected', 'IQ4_NL', 'never', symmetric(16, 4, 166), {}],
  IQ4_XS: [23, 256, 136, 'searches', 'optional', 'IQ4_NL', 'wide', symmetric(32, 15, 127 * 32), {}],
  IQ1_M: [29, 256, 56, 'searches', 'expected', 'IQ4_NL', 'never', symmetric(16, 2.5, 15), {}],
  TQ1_0: [34, 256, 54, 'ternary', 'ignored', 'Q4_0', 'never', symmetric(256, 2, 1), {}],
  TQ2_0: [35, 256, 66, 'ternary', 'ignored', 'Q4_0', 'never', symmetric(256, 2, 1), {}],
  MXFP4: [39, 32, 17, 'rounds', 'ignored', 'F16', 'never', symmetric(32, 10), { sameBlocks: MXFP4_BLOCKS }],
  NVFP4: [40, 64, 36, 'none', 'ignored', 'F16', 'never', symmetric(16, 11), {}],
  Q1_0: [41, 128, 18, 'one-bit', 'ignored', 'F16', 'never', symmetric(128, 1, 1), {}],
  Q2_0: [42, 64, 18, 'ternary', 'ignored', 'Q4_0', 'never', symmetric(64, 2, 1), {}],
};

const PLAIN_TYPE_IDS = { F32: 0, F16: 1, I8: 24, I16: 25, I32: 26, I64: 27, F64: 28, BF16: 30, F8_E4M3: 43 };

interface GgmlType extends QuantType {
  readonly id: number;
  readonly fallback: string;
  readonly triedByFit: Row[6];
  /** The weights that a model must have been trained with, if it must. */
  readonly trainedFor: 'ternary' | 'one-bit' | undefined;
}

function typeOfRow([name, row]: [string, Row]): GgmlType {
  const [id, blockValues, blockBytes, encoder, importance, fallback, triedByFit, noise, shortcuts] = row;
  return {
    ...blockEncoding(name, 'quantized', blockValues, blockBytes),
    ...shortcuts,
    id,
    typeName: name.toLowerCase(),
    encodes: encoder !== 'none',
    searches: encoder === 'searches',
    trainedFor: encoder === 'ternary' || encoder === 'one-bit' ? encoder : undefined,
    importance: importance === 'refines' ? 'optional' : importance,
    refines: importance === 'refines' ? 'with importance' : undefined,
    fallback,
    triedByFit,
    noise: () => noise,
  };
}

const TYPES = Object.entries(ROWS).map(typeOfRow);

/** The quantized types, by name. */
export const GGML_TYPES: ReadonlyMap<string, GgmlType> = new Map(TYPES.map((type) => [type.name, type]));

export const GGML_MXFP4 = GGML_TYPES.get('MXFP4') as GgmlType;

/** Every type that a GGUF file can hold, in the order of their numbers. The gaps are types that ggml has withdrawn. */
export const GGML_TYPE_IDS: ReadonlyMap<string, number> = new Map(
  [...Object.entries(PLAIN_TYPE_IDS), ...TYPES.map(({ name, id }) => [name, id] as const)].sort((a, b) => a[1] - b[1]),
);

/** The wanted type if rows of this length are whole blocks of it, else its stand-in, else F16. */
export function typeThatFits(wanted: string, rowLength: number): string {
  const candidates = [wanted, GGML_TYPES.get(wanted)?.fallback ?? 'F16'];
  return candidates.find((type) => rowLength % encodingOf(type).blockValues === 0) ?? 'F16';
}

const namesTriedFor = (rows: 'wide' | 'narrow'): string[] =>
  TYPES.filter(({ triedByFit }) => triedByFit === rows || triedByFit === 'always').map(({ name }) => name);

const [WIDE_TYPES, NARROW_TYPES] = [namesTriedFor('wide'), namesTriedFor('narrow')];

export function typesTriedByFit(rowLength: number): readonly string[] {
  return rowLength % LARGEST_BLOCK === 0 ? WIDE_TYPES : NARROW_TYPES;
}

const REPACKABLE_TYPES = TYPES.filter((type) => type.grid ?? type.sameBlocks);

/** The smallest type into which a view can be repacked. */
export function exactGgmlType(view: View): string | undefined {
  return REPACKABLE_TYPES.find(({ name }) => repacks(view, name))?.name;
}

export const ggml: QuantScheme = { types: TYPES, methods: [], exactType: exactGgmlType };
