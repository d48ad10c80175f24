import type { JobOptions } from '../../run/job.js';
import { type OptionsOf, toggle } from '../../run/options.js';

export const INSPECT_OPTIONS = {
  /** Read every value too, for each tensor's range, mean and count of NaN. Otherwise only headers are read. */
  stats: toggle('--stats', "read every value too: each tensor's range, mean, zeros, NaN and infinities"),
  /** Give the recipe that reproduces each tensor's type. */
  recipe: toggle('--recipe', 'print only the recipe that gives each tensor its type again'),
};

export interface InspectOptions extends OptionsOf<typeof INSPECT_OPTIONS>, JobOptions {}
