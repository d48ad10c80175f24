import { AFFINE_FLOAT_TYPES, type Affine, affineName, EVERY_AFFINE } from '../quant/mlx/types.js';
import { PACKED_METHODS, packedType } from '../quant/shared/packed-types.js';

/** How numbers are stored: in blocks of `blockValues` values that take `blockBytes` bytes. */
interface Encoding {
  /** In capitals, as both containers spell it. */
  readonly name: string;
  /** `opaque` data (integers, FP8 without its scales) is only ever copied. */
  readonly kind: 'float' | 'quantized' | 'opaque';
  readonly blockValues: number;
  readonly blockBytes: number;
  /** Which kernels exist for it. */
  readonly decodes: boolean;
  readonly encodes: boolean;
  /** Whether its encoder must be given importances. */
  readonly needsImportance: boolean;
  /** Set where a weight is stored as several tensors. In memory a block holds its share of each, in this order. */
  readonly subtensors?: readonly EncodingSubtensor[];
  readonly affine?: Affine;
  /** Of a quantized type: the float type that its library decodes it to, where it has one. */
  readonly floatType?: string;
  /** Set for the type of a packed weight: the encoding of its values in memory, whose blocks these are. */
  readonly loadedAs?: string;
}

interface EncodingSubtensor {
  /** Ends its name, in place of `weight`. */
  readonly suffix: string;
  readonly dtype: string;
  readonly blockBytes: number;
}

/** `weighted` is `both`, with an encoder that needs importances. */
type KernelSupport = 'both' | 'weighted' | 'decode' | 'none';
type Row = readonly [
  name: string,
  kind: Encoding['kind'],
  blockValues: number,
  blockBytes: number,
  kernels: KernelSupport,
];

const ROWS: readonly Row[] = [
  ['F64', 'float', 1, 8, 'decode'],
  ['F32', 'float', 1, 4, 'both'],
  ['F16', 'float', 1, 2, 'both'],
  ['BF16', 'float', 1, 2, 'both'],

  ['Q4_0', 'quantized', 32, 18, 'both'],
  ['Q4_1', 'quantized', 32, 20, 'both'],
  ['Q5_0', 'quantized', 32, 22, 'both'],
  ['Q5_1', 'quantized', 32, 24, 'both'],
  ['Q8_0', 'quantized', 32, 34, 'both'],
  ['Q2_K', 'quantized', 256, 84, 'both'],
  ['Q3_K', 'quantized', 256, 110, 'both'],
  ['Q4_K', 'quantized', 256, 144, 'both'],
  ['Q5_K', 'quantized', 256, 176, 'both'],
  ['Q6_K', 'quantized', 256, 210, 'both'],
  ['Q8_1', 'quantized', 32, 36, 'decode'],
  ['Q8_K', 'quantized', 256, 292, 'decode'],
  ['Q1_0', 'quantized', 128, 18, 'both'],
  ['IQ1_S', 'quantized', 256, 50, 'weighted'],
  ['IQ1_M', 'quantized', 256, 56, 'both'],
  ['IQ2_XXS', 'quantized', 256, 66, 'weighted'],
  ['IQ2_XS', 'quantized', 256, 74, 'weighted'],
  ['IQ2_S', 'quantized', 256, 82, 'both'],
  ['IQ3_XXS', 'quantized', 256, 98, 'both'],
  ['IQ3_S', 'quantized', 256, 110, 'both'],
  ['IQ4_NL', 'quantized', 32, 18, 'both'],
  ['IQ4_XS', 'quantized', 256, 136, 'both'],
  ['TQ1_0', 'quantized', 256, 54, 'both'],
  ['TQ2_0', 'quantized', 256, 66, 'both'],
  ['MXFP4', 'quantized', 32, 17, 'both'],
  ['NVFP4', 'quantized', 64, 36, 'decode'],

  ['GRID', 'quantized', 32, 40, 'decode'],

  ['BOOL', 'opaque', 1, 1, 'none'],
  ['U8', 'opaque', 1, 1, 'none'],
  ['I8', 'opaque', 1, 1, 'none'],
  ['U16', 'opaque', 1, 2, 'none'],
  ['I16', 'opaque', 1, 2, 'none'],
  ['U32', 'opaque', 1, 4, 'none'],
  ['I32', 'opaque', 1, 4, 'none'],
  ['U64', 'opaque', 1, 8, 'none'],
  ['I64', 'opaque', 1, 8, 'none'],
  ['C64', 'opaque', 1, 8, 'none'],
  ['F4', 'opaque', 2, 1, 'none'],
  ['F6_E2M3', 'opaque', 4, 3, 'none'],
  ['F6_E3M2', 'opaque', 4, 3, 'none'],
  ['F8_E5M2', 'opaque', 1, 1, 'none'],
  ['F8_E4M3', 'opaque', 1, 1, 'none'],
  ['F8_E8M0', 'opaque', 1, 1, 'none'],
  ['F8_E4M3FNUZ', 'opaque', 1, 1, 'none'],
  ['F8_E5M2FNUZ', 'opaque', 1, 1, 'none'],
];

function plainEncoding([name, kind, blockValues, blockBytes, kernels]: Row): Encoding {
  const needsImportance = kernels === 'weighted';
  const encodes = kernels === 'both' || needsImportance;
  return { name, kind, blockValues, blockBytes, decodes: kernels !== 'none', encodes, needsImportance };
}

function affineEncoding(affine: Affine): Encoding {
  const floatBytes = affine.floatType === 'F32' ? 4 : 2;
  const subtensors = [
    { suffix: 'weight', dtype: 'U32', blockBytes: (affine.group * affine.bits) / 8 },
    { suffix: 'scales', dtype: affine.floatType, blockBytes: floatBytes },
    { suffix: 'biases', dtype: affine.floatType, blockBytes: floatBytes },
  ];
  const blockBytes = subtensors.reduce((sum, subtensor) => sum + subtensor.blockBytes, 0);
  const plain = plainEncoding([affineName(affine), 'quantized', affine.group, blockBytes, 'both']);
  return { ...plain, subtensors, affine, floatType: affine.floatType };
}

function packedEncodings([method, loadedAs]: readonly [string, string]): Encoding[] {
  const [, , blockValues, blockBytes] = ROWS.find(([name]) => name === loadedAs) as Row;
  return AFFINE_FLOAT_TYPES.map((floatType) => ({
    ...plainEncoding([packedType(method, floatType), 'quantized', blockValues, blockBytes, 'decode']),
    floatType,
    loadedAs,
  }));
}

/** bitsandbytes' blocks as the workers encode them, before the weight is finished. The last may be short. */
function codebookEncoding(name: string): Encoding {
  const subtensors = [
    { suffix: 'weight', dtype: 'U8', blockBytes: 32 },
    { suffix: 'weight.absmax', dtype: 'F32', blockBytes: 4 },
  ];
  return { ...plainEncoding([name, 'quantized', 64, 36, 'both']), subtensors };
}

const MXFP4_IN_MLX: Encoding = {
  ...plainEncoding(['MXFP4_MLX', 'quantized', 32, 17, 'none']),
  subtensors: [
    { suffix: 'weight', dtype: 'U32', blockBytes: 16 },
    { suffix: 'scales', dtype: 'U8', blockBytes: 1 },
  ],
};

export const EVERY_ENCODING: readonly Encoding[] = [
  ...ROWS.map(plainEncoding),
  ...EVERY_AFFINE.map(affineEncoding),
  ...['FP4', 'NF4'].map(codebookEncoding),
  MXFP4_IN_MLX,
  ...Object.entries(PACKED_METHODS).flatMap(packedEncodings),
];

const ENCODINGS: ReadonlyMap<string, Encoding> = new Map(EVERY_ENCODING.map((encoding) => [encoding.name, encoding]));

/** Every block size divides this one, so a multiple of it is a safe place to cut any tensor. */
export const LARGEST_BLOCK = 256;

/** For a name that a container or a preset has already accepted. */
export function encodingOf(name: string): Encoding {
  const encoding = ENCODINGS.get(name);
  if (!encoding) throw new Error(`The registry has no encoding ${name}.`);
  return encoding;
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
