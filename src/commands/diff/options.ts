import type { JobOptions } from '../../run/job.js';
import { inputFile, numeric, type OptionsOf } from '../../run/options.js';

export const DIFF_OPTIONS = {
  /** The relative error up to which a weight is close, in place of what its encodings explain. */
  tolerance: numeric(
    /^(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i,
    'a relative error of zero or more, such as 0.01',
    '--tolerance <x>',
    'the relative error up to which a weight is close (default: what its encodings explain)',
  ),
  /** A YAML file of steps that rename and rearrange the tensors of A before they are compared. */
  map: inputFile('map', '--map <file>', "a YAML file of steps for A's tensors, as `convert --map` takes it"),
};

export interface DiffOptions extends OptionsOf<typeof DIFF_OPTIONS>, JobOptions {}
