import type { JobOptions } from '../../run/job.js';
import { type OptionsOf, repeated, text } from '../../run/options.js';

export const VERIFY_OPTIONS = {
  /** Replay the receipt on this source, to confirm that the model comes from it. */
  source: text('--source <SRC>', 'replay the receipt, to confirm that the model comes from this source'),
  /** For the replay: the recipes, maps, adapters and importance matrices that the receipt names. */
  inputs: repeated('--input <file>', 'a recipe, map, adapter, base or importance matrix that the receipt names'),
};

export interface VerifyOptions extends OptionsOf<typeof VERIFY_OPTIONS>, JobOptions {}
