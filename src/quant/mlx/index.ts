// MLX's types: their names, their encodings, and which of them keep the codes of another scheme.
import { blockEncoding, byteLength, type Encoding, FLOAT_TYPES, type Repacker } from '../../tensor/encoding.js';
import { gridOfView, repacks } from '../../tensor/repack.js';
import type { View } from '../../tensor/view.js';
import { GGML_MXFP4 } from '../ggml/index.js';
import { bitsPerWeight } from '../shared/scaled-blocks.js';
import { type QuantScheme, type QuantType, roundedType, withOffset } from '../shared/scheme.js';
import { MODE_TYPES, MODES, MXFP4_MODE, modeName, modeTypeName } from './modes.js';

export interface AffineScheme {
  readonly bits: number;
  /** How many values share a scale and a bias. */
  readonly group: number;
}

/** MLX's affine quantization: value = code × scale + bias, with one scale and one bias for each group of a row. */
interface Affine extends AffineScheme {
  /** Of the scales and biases. */
  readonly floatType: string;
  /**
   * `MLX` is mlx's own on a CPU. `FLASH` is for flash-moe's 2-bit experts: it decodes in f32 as that engine does,
   * and encodes from the group's minimum, choosing codes against the scale and bias as stored.
   */
  readonly arithmetic: 'MLX' | 'FLASH';
}

export const AFFINE_BITS: readonly number[] = [2, 3, 4, 5, 6, 8];
export const AFFINE_GROUPS: readonly number[] = [32, 64, 128];

export const EVERY_AFFINE: readonly Affine[] = (['MLX', 'FLASH'] as const).flatMap((arithmetic) =>
  AFFINE_BITS.flatMap((bits) =>
    AFFINE_GROUPS.flatMap((group) => FLOAT_TYPES.map((floatType) => ({ bits, group, floatType, arithmetic }))),
  ),
);

/** As in `MLX4_G64_BF16`. */
export function affineName({ arithmetic, bits, group, floatType }: Affine): string {
  return `${arithmetic}${bits}_G${group}_${floatType}`;
}

const AFFINE_BY_NAME = new Map(EVERY_AFFINE.map((affine) => [affineName(affine), affine]));

export const affineOf = (dtype: string): Affine | undefined => AFFINE_BY_NAME.get(dtype);

const DEFAULT_GROUP = 64;

/** Reads a type such as `mlx-4bit` or `mlx-6bit-g32`. */
export function parseAffineScheme(type: string): AffineScheme | undefined {
  const [, bits, group = DEFAULT_GROUP] = /^mlx-(\d)bit(?:-g(\d+))?$/i.exec(type) ?? [];
  const scheme = { bits: Number(bits), group: Number(group) };
  return AFFINE_BITS.includes(scheme.bits) && AFFINE_GROUPS.includes(scheme.group) ? scheme : undefined;
}

export function affineTypeName({ bits, group }: AffineScheme): string {
  return group === DEFAULT_GROUP ? `mlx-${bits}bit` : `mlx-${bits}bit-g${group}`;
}

export const AFFINE_TYPES_HELP = `mlx-Nbit or mlx-Nbit-gG (N: ${AFFINE_BITS.join(', ')}; G: ${AFFINE_GROUPS.join(', ')})`;

/** See kernels/affine/ and kernels/repack.ts. */
interface MlxKernels {
  affine_to_grid(source: number, target: number, count: number, bits: number, group: number, float: number): void;
  grid_to_affine: MlxKernels['affine_to_grid'];
  select_affine(bits: number, group: number, float: number, isMlxArithmetic: boolean): void;
  mxfp4_to_mlx(source: number, target: number, count: number): void;
}

function affineType(affine: Affine): QuantType {
  const { bits, group, floatType, arithmetic } = affine;
  const [codeBytes, floatBytes] = [(group * bits) / 8, byteLength(floatType, 1)];
  const float = FLOAT_TYPES.indexOf(floatType);
  const toGrid: Repacker = (kernels, ...at) => kernels.ofScheme<MlxKernels>().affine_to_grid(...at, bits, group, float);
  const fromGrid: Repacker = (kernels, ...at) =>
    kernels.ofScheme<MlxKernels>().grid_to_affine(...at, bits, group, float);
  const grid = { bits, group, isSymmetric: false, floatType, isRequantizedByReference: false, toGrid, fromGrid };
  const encoding: Encoding = {
    ...blockEncoding(affineName(affine), 'quantized', group, codeBytes + 2 * floatBytes),
    kernel: 'affine',
    refines: 'with importance',
    select: (kernels) => kernels.ofScheme<MlxKernels>().select_affine(bits, group, float, arithmetic === 'MLX'),
    subtensors: [
      { suffix: 'weight', dtype: 'U32', blockBytes: codeBytes },
      { suffix: 'scales', dtype: floatType, blockBytes: floatBytes },
      { suffix: 'biases', dtype: floatType, blockBytes: floatBytes },
    ],
    floatType,
    grid: arithmetic === 'MLX' ? grid : undefined,
  };
  const steps = 2 ** bits - 1;
  return roundedType(encoding, affineTypeName(affine), () => withOffset(group, steps, floatType === 'F16' ? steps : 0));
}

/** ggml's MXFP4 in the layout of MLX's mxfp4 mode. It is only ever repacked into. */
export const MLX_MXFP4 = 'MXFP4_MLX';

const MXFP4_ENCODING: Encoding = {
  ...blockEncoding(MLX_MXFP4, 'quantized', GGML_MXFP4.blockValues, GGML_MXFP4.blockBytes),
  decodes: false,
  encodes: false,
  subtensors: [
    { suffix: 'weight', dtype: 'U32', blockBytes: 16 },
    { suffix: 'scales', dtype: 'U8', blockBytes: 1 },
  ],
  sameBlocks: {
    encoding: GGML_MXFP4.name,
    from: (kernels, source, target, count) => kernels.ofScheme<MlxKernels>().mxfp4_to_mlx(source, target, count),
  },
};

/** The smallest type into which a view can be repacked. */
export function exactMlxType(view: View): string | undefined {
  if (repacks(view, MLX_MXFP4)) return MLX_MXFP4;
  const grid = gridOfView(view);
  if (!grid || !AFFINE_BITS.includes(grid.bits)) return undefined;
  const candidates = AFFINE_GROUPS.toReversed().map((group) => affineName({ ...grid, group, arithmetic: 'MLX' }));
  return candidates.find((dtype) => repacks(view, dtype));
}

/** What a module is quantized with, as its config has it. */
export interface MlxScheme extends AffineScheme {
  /** Absent for affine. */
  readonly mode?: string;
}

export function parseMlxScheme(type: string): MlxScheme | undefined {
  return parseAffineScheme(type) ?? MODES.find((mode) => modeTypeName(mode) === type.toLowerCase());
}

export function mlxTypeName({ mode, ...scheme }: MlxScheme): string {
  return mode ? modeTypeName({ mode, ...scheme }) : affineTypeName(scheme);
}

/** The encoding of a scheme, in a model of this float type. */
export function mlxName({ mode, bits, group }: MlxScheme, floatType: string): string {
  return mode ? modeName({ mode, bits, group }, floatType) : affineName({ bits, group, floatType, arithmetic: 'MLX' });
}

const MODES_BY_NAME: ReadonlyMap<string, MlxScheme> = new Map([
  [MLX_MXFP4, MXFP4_MODE],
  ...MODES.flatMap((mode) => FLOAT_TYPES.map((floatType) => [modeName(mode, floatType), mode] as const)),
]);

/** Undefined for an encoding that MLX does not have. */
export const mlxSchemeOf = (dtype: string): MlxScheme | undefined => affineOf(dtype) ?? MODES_BY_NAME.get(dtype);

/** Its config names no `quant_method`, so `groupQuantizedWeights` tells it apart and calls its reader. */
export const mlx: QuantScheme = {
  types: [...EVERY_AFFINE.map(affineType), roundedType(MXFP4_ENCODING, undefined, GGML_MXFP4.noise), ...MODE_TYPES],
  methods: [],
  writing: {
    format: 'mlx',
    label: 'MLX',
    hasDoubleQuant: false,
    help: [AFFINE_TYPES_HELP, ...MODES.map(modeTypeName)],
    usualBits: Object.fromEntries([
      ...AFFINE_BITS.map((bits) => [affineTypeName({ bits, group: DEFAULT_GROUP }), bits + (2 * 16) / DEFAULT_GROUP]),
      ...MODES.map((mode) => [modeTypeName(mode), bitsPerWeight(mode)]),
    ]),
    parse(text) {
      const scheme = parseMlxScheme(text);
      return scheme && { name: mlxTypeName(scheme), bits: scheme.bits };
    },
  },
  exactType: (view) => (affineOf(view.dtype) ? undefined : exactMlxType(view)),
};
