import type { JobOptions } from '../../run/job.js';
import { numeric, type OptionsOf } from '../../run/options.js';

export const DIFF_OPTIONS = {
  /** The relative error up to which a weight is close, in place of what its encodings explain. */
  tolerance: numeric(
    /^(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i,
    'a relative error of zero or more, such as 0.01',
    '--tolerance <x>',
    'the relative error up to which a weight is close (default: what its encodings explain)',
  ),
};

export interface DiffOptions extends OptionsOf<typeof DIFF_OPTIONS>, JobOptions {}
