// MLX's modes other than affine: small floats in groups, each with a scale of one byte and no bias.

import { FLOAT_TYPES } from '../../tensor/encoding.js';
import { E4M3_NOISE } from '../fp8/index.js';
import { GGML_MXFP4 } from '../ggml/index.js';
import { bitsOf, type ScaledBlocks, scaledEncoding } from '../shared/scaled-blocks.js';
import { type QuantType, roundedType, symmetric } from '../shared/scheme.js';

export interface ModeScheme {
  /** As the config spells it. */
  readonly mode: string;
  readonly bits: number;
  readonly group: number;
}

interface Mode extends ModeScheme, ScaledBlocks {
  readonly noise: QuantType['noise'];
}

function modeOf(mode: string, blocks: ScaledBlocks, noise: QuantType['noise']): Mode {
  return { ...blocks, mode, bits: bitsOf(blocks), noise };
}

export const MXFP4_MODE = modeOf('mxfp4', { levels: 'E2M1', scales: 'POWER', group: 32 }, GGML_MXFP4.noise);

export const MODES: readonly Mode[] = [
  MXFP4_MODE,
  modeOf('mxfp8', { levels: 'E4M3', scales: 'POWER', group: 32 }, () => ({ ...E4M3_NOISE, block: 32 })),
  // With no global scale, a model's small scales are subnormal, and coarse.
  modeOf('nvfp4', { levels: 'E2M1', scales: 'E4M3', group: 16 }, () => symmetric(16, 10)),
];

/** As in `NVFP4_MLX_BF16`. The float type is that in which MLX computes. */
export const modeName = ({ mode }: ModeScheme, floatType: string): string => `${mode.toUpperCase()}_MLX_${floatType}`;

export const modeTypeName = ({ mode }: ModeScheme): string => `mlx-${mode}`;

export const MODE_TYPES: readonly QuantType[] = MODES.flatMap((mode) =>
  FLOAT_TYPES.map((floatType) => {
    const encoding = scaledEncoding(modeName(mode, floatType), mode, { floatType, isMlx: true });
    return roundedType(encoding, modeTypeName(mode), mode.noise);
  }),
);
