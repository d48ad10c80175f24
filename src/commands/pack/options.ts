import type { WriteOptions } from '../../run/job.js';
import { type OptionsOf, text, toggle, wholeNumber } from '../../run/options.js';
import { IMATRIX } from '../shared/options.js';

export const PACK_OPTIONS = {
  /** `mlx-4bit`, the engine's only type. It says that a float source is meant to be quantized. */
  type: text('--type <type>', 'mlx-4bit, to quantize a float model on the way'),
  /** False leaves the routed experts out. */
  experts: toggle('--no-experts', 'leave the routed experts out'),
  /** 4 by default, or 2. */
  expertBits: wholeNumber('--expert-bits <n>', '4 or 2 (default: 4)'),
  /** An importance matrix, by which the scales are searched for wherever values are quantized. */
  imatrix: IMATRIX,
};

export interface PackOptions extends OptionsOf<typeof PACK_OPTIONS>, WriteOptions {}
