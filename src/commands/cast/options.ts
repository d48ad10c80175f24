import type { WriteOptions } from '../../run/job.js';
import { type OptionsOf, oneOf, text } from '../../run/options.js';

export const OVERFLOW_POLICIES = ['error', 'clamp', 'keep'] as const;

export const CAST_OPTIONS = {
  /** `f32`, `f16` or `bf16`. By default from `bf16` to `f16`. */
  from: text('--from <type>', 'f32, f16 or bf16 (default: bf16)'),
  to: text('--to <type>', 'f32, f16 or bf16 (default: f16)'),
  /** What becomes of a value beyond the new type: an `error` by default, or the largest value, or infinity. */
  overflow: oneOf(OVERFLOW_POLICIES, {
    usage: '--overflow <policy>',
    help: 'for values beyond the new type (default: error)',
    choices: OVERFLOW_POLICIES,
  }),
  /** The repository that the result is meant for, for the manifest. */
  repoId: text('--repo-id <id>', 'the repository that the result is meant for, for the manifest'),
};

export interface CastOptions extends OptionsOf<typeof CAST_OPTIONS>, WriteOptions {}
