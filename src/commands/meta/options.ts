import type { WriteOptions } from '../../run/job.js';
import { type OptionsOf, text } from '../../run/options.js';

export const EDIT_METADATA_OPTIONS = {
  /** Write the edited model here, instead of replacing it. */
  output: text('--output <file>', 'write the edited model here, instead of replacing it'),
};

export interface EditMetadataOptions extends OptionsOf<typeof EDIT_METADATA_OPTIONS>, Omit<WriteOptions, 'part'> {}
