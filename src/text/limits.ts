// docs/limits.md lists every limit.
import { WeightsmithError } from '../errors.js';
import { groupDigits } from './phrases.js';

/** `what` is a plural: "tensors". */
export function limitExceeded(
  location: string,
  limit: number,
  what: string,
  remedy = 'It is probably damaged: download or export it again.',
): WeightsmithError {
  return new WeightsmithError(
    'limit-exceeded',
    `${location} is past the limit of ${groupDigits(limit)} ${what}. ${remedy}`,
  );
}
