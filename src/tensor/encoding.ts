// How numbers are stored, and the table of encodings by name. It begins with the plain types; src/quant adds the rest.
import { type Codec, codecNamed, type Kernels } from '../kernels/kernels.js';

/** Blocks of `blockValues` values that take `blockBytes` bytes. The name is in capitals, as containers spell it. */
export interface Encoding extends Codec {
  /** `opaque` data (integers, FP8 without its scales) keeps its type when floats are cast. */
  readonly kind: 'float' | 'quantized' | 'opaque';
  readonly blockValues: number;
  readonly blockBytes: number;
  /** Which kernels exist for it. */
  readonly decodes: boolean;
  readonly encodes: boolean;
  /** Set where a second encoder fills the same blocks better than the reference does. It says what that one needs. */
  readonly refines?: 'with importance' | 'always';
  /**
   * Set where a weight is stored as several tensors, whose names end in `suffix` in place of `weight`.
   * In memory a block holds its share of each, in this order.
   */
  readonly subtensors?: readonly { readonly suffix: string; readonly dtype: string; readonly blockBytes: number }[];
  /** Of a quantized type: the float type that its library decodes it to, where it has one. */
  readonly floatType?: string;
  /** Set for the type of a packed weight: the encoding of its values in memory, whose blocks these are. */
  readonly loadedAs?: string;
  readonly finishing?: Finishing;
  readonly globalScale?: GlobalScale;
  readonly grid?: RepackableGrid;
  /** Set where it holds the very codes and scales of another encoding, perhaps in another order. */
  readonly sameBlocks?: { readonly encoding: string; readonly from: Repacker };
  /** Where a block has its f16 scales, if all else in it is small whole numbers that they multiply. */
  readonly f16ScalesAt?: readonly number[];
}

export interface FinishedSubtensor {
  /** Follows the weight's name. */
  readonly suffix: string;
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** What is known of a weight once all its blocks are encoded. */
interface Encoded {
  readonly shape: readonly number[];
  /** Empty unless they were held back. */
  readonly scales: Float32Array;
  readonly globalScale?: number;
}

/** How a type is written whose subtensors depend on the whole weight, or on its shape. */
export interface Finishing {
  /** What the workers encode, for rows of this length. Its subtensors fill the weight's first ones. */
  blocks(columns: number): Encoding;
  /** Set where a block is this many whole rows. */
  readonly blockRows?: number;
  /** Set where the blocks' last subtensor, of one f32 scale, is held back for `finish` instead. */
  readonly holdsScales?: boolean;
  subtensors(shape: readonly number[]): FinishedSubtensor[];
  /** The bytes of each subtensor that the workers do not write. */
  finish(encoded: Encoded): ArrayBufferView[];
}

/** One more scale, which a weight shares with its peers. It follows from their largest magnitude. */
interface GlobalScale {
  of(kernels: Kernels, peak: number): number;
  /** Follows the encoding's own `select`. */
  select(kernels: Kernels, scale: number): void;
}

/** Whole numbers of `bits` bits, with one scale and one zero for each `group` values of a row. */
export interface IntegerGrid {
  readonly bits: number;
  readonly group: number;
  /** Whether every zero is the middle code, 2^(bits − 1). */
  readonly isSymmetric: boolean;
}

export interface ScaledGrid extends IntegerGrid {
  /** Of its scales, and of its biases if it stores them. */
  readonly floatType: string;
}

/** Rewrites `count` values without decoding them. */
export type Repacker = (kernels: Kernels, source: number, target: number, count: number) => void;

/** Of an encoding whose values are code × scale + bias. Its codes can be repacked, by way of `GRID`. */
interface RepackableGrid extends ScaledGrid {
  readonly toGrid: Repacker;
  readonly fromGrid: Repacker;
  /** Between two types that say so, values are quantized again, because their reference tool does that. */
  readonly isRequantizedByReference: boolean;
}

/** The float types that are written, and that scales are stored in. Kernels know each by its place here. */
export const FLOAT_TYPES: readonly string[] = ['F32', 'F16', 'BF16'];

/** An encoding with kernels of its own name, or with none if it is opaque. */
export function blockEncoding(name: string, kind: Encoding['kind'], blockValues: number, blockBytes: number): Encoding {
  const hasKernels = kind !== 'opaque';
  return { ...codecNamed(name), kind, blockValues, blockBytes, decodes: hasKernels, encodes: hasKernels };
}

/** The kernels of an encoding, with its refined search if it `refines`, and under its global scale if it has one. */
export function codecOf(encoding: Encoding, isRefined = false, globalScale = 1): Codec {
  return {
    name: encoding.name,
    kernel: isRefined ? `${encoding.kernel}_refined` : encoding.kernel,
    select(kernels) {
      encoding.select?.(kernels);
      encoding.globalScale?.select(kernels, globalScale);
    },
  };
}

/** As in `BNB_NF4_BF16`: a packed type's name ends in the float type that its library decodes to. */
export const packedType = (stem: string, floatType: string): string => `${stem}_${floatType}`;

export function packedEncoding(stem: string, floatType: string, loadedAs: Encoding): Encoding {
  const blocks = blockEncoding(packedType(stem, floatType), 'quantized', loadedAs.blockValues, loadedAs.blockBytes);
  return { ...blocks, encodes: false, floatType, loadedAs: loadedAs.name };
}

const opaque = (names: string, blockValues: number, blockBytes: number): Encoding[] =>
  names.split(' ').map((name) => blockEncoding(name, 'opaque', blockValues, blockBytes));

export const F32 = blockEncoding('F32', 'float', 1, 4);

/** The common form of integer codes in memory: 32 codes of a byte each, with an f32 scale and bias. */
export const GRID: Encoding = { ...blockEncoding('GRID', 'quantized', 32, 40), encodes: false };

const ENCODINGS = new Map<string, Encoding>();

export function registerEncodings(encodings: readonly Encoding[]): void {
  for (const encoding of encodings) ENCODINGS.set(encoding.name, encoding);
}

registerEncodings([
  { ...blockEncoding('F64', 'float', 1, 8), encodes: false },
  F32,
  blockEncoding('F16', 'float', 1, 2),
  blockEncoding('BF16', 'float', 1, 2),
  // llama-quantize decodes it, and leaves any scale in a tensor of its own.
  { ...blockEncoding('F8_E4M3', 'opaque', 1, 1), decodes: true },
  ...opaque('BOOL U8 I8 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ', 1, 1),
  ...opaque('U16 I16', 1, 2),
  ...opaque('U32 I32', 1, 4),
  ...opaque('U64 I64 C64', 1, 8),
  ...opaque('F4', 2, 1),
  ...opaque('F6_E2M3 F6_E3M2', 4, 3),
  GRID,
  // Values that were quantized, and have since been rearranged or added to.
  ...FLOAT_TYPES.map((floatType) => packedEncoding('DECODED', floatType, F32)),
]);

export const isEncoding = (name: string): boolean => ENCODINGS.has(name);

export const everyEncoding = (): Encoding[] => [...ENCODINGS.values()];

/** Every block size divides this one, so a multiple of it is a safe place to cut any tensor. */
export const LARGEST_BLOCK = 256;

const UNKNOWN_PREFIX = 'UNKNOWN_';

/** Names a type that a container numbers and we do not know. Its "values" are bytes, as its blocks cannot be told. */
export const unknownType = (id: number): string => `${UNKNOWN_PREFIX}${id}`;

/** Undefined for a type that is known. */
export function unknownTypeId(dtype: string): number | undefined {
  return dtype.startsWith(UNKNOWN_PREFIX) ? Number(dtype.slice(UNKNOWN_PREFIX.length)) : undefined;
}

/** Names what the workers encode for a weight: its own type, or that and the length of its rows. */
export function blocksOf({ dtype, shape }: { readonly dtype: string; readonly shape: readonly number[] }): string {
  return encodingOf(dtype).finishing ? `${dtype}/${rowLength(shape)}` : dtype;
}

/** By such names. Each thread makes those that it meets. */
const BLOCKS = new Map<string, Encoding>();

function blocksNamed(name: string): Encoding | undefined {
  const [dtype = '', columns] = name.split('/');
  const blocks = ENCODINGS.get(dtype)?.finishing?.blocks(Number(columns));
  if (blocks) BLOCKS.set(name, blocks);
  return blocks;
}

/** For a name that a container or a preset has already accepted. */
export function encodingOf(name: string): Encoding {
  const encoding = ENCODINGS.get(name) ?? BLOCKS.get(name) ?? blocksNamed(name);
  if (encoding) return encoding;
  if (unknownTypeId(name) !== undefined) return blockEncoding(name, 'opaque', 1, 1);
  throw new Error(`The registry has no encoding ${name}.`);
}

export function valueCount(shape: readonly number[]): number {
  return shape.reduce((product, size) => product * size, 1);
}

/** Values along the last axis, which is the one that blocks run along. */
export function rowLength(shape: readonly number[]): number {
  return shape.at(-1) ?? 1;
}

export function byteLength(dtype: string, values: number): number {
  const { blockValues, blockBytes } = encodingOf(dtype);
  return (values / blockValues) * blockBytes;
}

/** How many bytes `values` values take in each stored tensor of an encoding. */
export function subtensorLengths(dtype: string, values: number): number[] {
  const encoding = encodingOf(dtype);
  return (encoding.subtensors ?? [encoding]).map(({ blockBytes }) => (values / encoding.blockValues) * blockBytes);
}

/** PyTorch's names for the float types, by ours. */
export const TORCH_DTYPES: ReadonlyMap<string, string> = new Map(
  Object.entries({ F64: 'float64', F32: 'float32', F16: 'float16', BF16: 'bfloat16' }),
);

export function floatTypeNamed(torchName: unknown): string | undefined {
  return [...TORCH_DTYPES].find(([, name]) => name === torchName)?.[0];
}
