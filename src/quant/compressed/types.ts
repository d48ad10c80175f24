// The types of compressed-tensors that are written: their blocks, their stored tensors and their entries in the config.

import type { Kernels } from '../../kernels/kernels.js';
import {
  type Encoding,
  F32,
  type FinishedSubtensor,
  type Finishing,
  FLOAT_TYPES,
  packedEncoding,
} from '../../tensor/encoding.js';
import { E4M3_NOISE } from '../fp8/index.js';
import { WORD_BITS } from '../shared/scaled.js';
import {
  bitsOf,
  refinementOf,
  type ScaledBlocks,
  type ScaledKernels,
  scaledEncoding,
} from '../shared/scaled-blocks.js';
import { type NoiseModel, type QuantType, roundedType, symmetric } from '../shared/scheme.js';

export interface CompressedType extends Omit<ScaledBlocks, 'group'> {
  /** As `--type` spells it. */
  readonly name: string;
  /** Begins the names of its encodings. */
  readonly stem: string;
  /** Undefined where a whole row shares a scale. */
  readonly group: number | undefined;
  readonly format: string;
  /** What the config's `weights` say besides the bits and the group. */
  readonly weights: Readonly<Record<string, string>>;
  readonly inputActivations?: object;
  readonly noise: NoiseModel;
  finishing(floatType: string): Finishing;
}

const subtensor = (suffix: string, dtype: string, ...shape: number[]): FinishedSubtensor => ({ suffix, dtype, shape });

const blocksOf = (blocks: ScaledBlocks, floatType: string): Encoding =>
  scaledEncoding(blocks.levels, blocks, { floatType, isMlx: false });

const FP8_LEVELS = { levels: 'E4M3', scales: 'FLOAT' } as const;

const FP8: CompressedType = {
  ...FP8_LEVELS,
  name: 'fp8',
  stem: 'FP8_CHANNEL',
  group: undefined,
  format: 'float-quantized',
  weights: { type: 'float', strategy: 'channel' },
  inputActivations: { num_bits: 8, type: 'float', strategy: 'token', symmetric: true, dynamic: true },
  noise: E4M3_NOISE,
  finishing: (floatType) => ({
    blocks: (columns) => ({ ...blocksOf({ ...FP8_LEVELS, group: columns }, floatType), kernel: 'fp8_channel' }),
    blockRows: 1,
    subtensors: ([rows = 0, columns = 0]) => [
      subtensor('', 'F8_E4M3', rows, columns),
      subtensor('_scale', floatType, rows, 1),
    ],
    finish: () => [],
  }),
};

/** vLLM's kernels take these. */
const INTEGER_GROUPS: readonly number[] = [128, 64, 32];
const USUAL_GROUP = 128;

function integerType(levels: 'INT4' | 'INT8', group: number): CompressedType {
  const blocks = { levels, scales: 'FLOAT', group } as const;
  const bits = bitsOf(blocks);
  const name = group === USUAL_GROUP ? `w${bits}a16` : `w${bits}a16-g${group}`;
  return {
    ...blocks,
    name,
    stem: name.toUpperCase().replace('-', '_'),
    format: 'pack-quantized',
    weights: { type: 'int', strategy: 'group' },
    noise: symmetric(group, 2 ** bits - 1),
    finishing: (floatType) => ({
      blocks: () => blocksOf(blocks, floatType),
      subtensors: ([rows = 0, columns = 0]) => [
        subtensor('_packed', 'I32', rows, (columns * bits) / WORD_BITS),
        subtensor('_scale', floatType, rows, columns / group),
        subtensor('_shape', 'I64', 2),
      ],
      finish: ({ shape }) => [BigInt64Array.from(shape, BigInt)],
    }),
  };
}

/** The largest scale times the largest level. */
const NVFP4_RANGE = 448 * 6;

/** In the model's float type and by way of the reciprocal, as torch divides a number by a tensor. */
function globalScale(kernels: Kernels, floatType: string, peak: number): number {
  const rounded = (value: number): number =>
    kernels.scoped(() => {
      const address = kernels.borrow(Float32Array.BYTES_PER_ELEMENT);
      kernels.floats(address, 1)[0] = value;
      kernels.roundTo(floatType, address, 1);
      return kernels.floats(address, 1)[0] as number;
    });
  const scale = rounded(rounded(1 / rounded(peak)) * NVFP4_RANGE);
  return Number.isFinite(scale) ? scale : 1;
}

const NVFP4_BLOCKS = { levels: 'E2M1', scales: 'E4M3', group: 16 } as const;

export const NVFP4_NOISE: NoiseModel = { ...symmetric(NVFP4_BLOCKS.group, 11), scalesAcrossRows: true };

const NVFP4: CompressedType = {
  ...NVFP4_BLOCKS,
  name: 'nvfp4a16',
  stem: 'NVFP4A16',
  format: 'nvfp4-pack-quantized',
  weights: { type: 'float', strategy: 'tensor_group', scale_dtype: 'torch.float8_e4m3fn' },
  noise: NVFP4_NOISE,
  finishing: (floatType) => ({
    blocks: () => ({
      ...blocksOf(NVFP4_BLOCKS, floatType),
      globalScale: {
        of: (kernels, peak) => globalScale(kernels, floatType, peak),
        select: (kernels, scale) => kernels.ofScheme<ScaledKernels>().select_global_scale(scale),
      },
    }),
    subtensors: ([rows = 0, columns = 0]) => [
      subtensor('_packed', 'U8', rows, columns / 2),
      subtensor('_scale', 'F8_E4M3', rows, columns / NVFP4_BLOCKS.group),
      subtensor('_global_scale', 'F32', 1),
    ],
    finish: ({ globalScale: scale = 1 }) => [Float32Array.of(scale)],
  }),
};

const MXFP4_BLOCKS = { levels: 'E2M1', scales: 'POWER', group: 32 } as const;

const MXFP4: CompressedType = {
  ...MXFP4_BLOCKS,
  name: 'mxfp4a16',
  stem: 'MXFP4A16',
  format: 'mxfp4-pack-quantized',
  weights: { type: 'float', strategy: 'group', scale_dtype: 'torch.uint8' },
  noise: symmetric(MXFP4_BLOCKS.group, 8),
  finishing: (floatType) => ({
    blocks: () => blocksOf(MXFP4_BLOCKS, floatType),
    subtensors: ([rows = 0, columns = 0]) => [
      subtensor('_packed', 'U8', rows, columns / 2),
      subtensor('_scale', 'U8', rows, columns / MXFP4_BLOCKS.group),
    ],
    finish: () => [],
  }),
};

export const COMPRESSED_TYPES: readonly CompressedType[] = [
  FP8,
  ...(['INT8', 'INT4'] as const).flatMap((levels) => INTEGER_GROUPS.map((group) => integerType(levels, group))),
  NVFP4,
  MXFP4,
];

/** One for each float type. What they store is read back as the types of any other writer are. */
export function encodingsOf(type: CompressedType): QuantType[] {
  return FLOAT_TYPES.map((floatType) => {
    const written = { decodes: false, refines: refinementOf(type), finishing: type.finishing(floatType) };
    return roundedType({ ...packedEncoding(type.stem, floatType, F32), ...written }, type.name, () => type.noise);
  });
}
