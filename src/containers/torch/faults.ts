import { WeightsmithError } from '../../errors.js';
import type { Source } from '../../io/source.js';
import { limitExceeded } from '../../text/limits.js';

export const SAVE_AGAIN = 'Load it in PyTorch and save its state dictionary with torch.save.';

export function badPickle(source: Source, fault: string): WeightsmithError {
  return new WeightsmithError(
    'bad-pickle',
    `${source.location} has a damaged pickle: ${fault}. Download or export it again.`,
  );
}

/** `what` is a plural: "tensors". */
export function pastLimit(source: Source, limit: number, what: string): WeightsmithError {
  return limitExceeded(source.location, limit, what, 'If it is sound, save its weights alone, or in shards.');
}

export function unsupported(source: Source, found: string, remedy = SAVE_AGAIN): WeightsmithError {
  return new WeightsmithError('unsupported', `${source.location} ${found}. ${remedy}`);
}
