import { MAX_FILES, MAX_HEADER_BYTES, MAX_TENSORS } from '../containers/stored-tensor.js';
import { limitExceeded } from '../text/limits.js';
import type { Plan } from './plan.js';

/** Refuses an output that could not be read back. */
export function checkPlanLimits({ files }: Plan, destination: string): void {
  const output = `The output for ${destination}`;
  const shards = files.filter(({ tensors }) => tensors.length > 0);
  if (shards.length > MAX_FILES) throw limitExceeded(output, MAX_FILES, 'shards', 'Raise --max-shard-size.');
  if (shards.reduce((sum, { tensors }) => sum + tensors.length, 0) > MAX_TENSORS) {
    throw limitExceeded(output, MAX_TENSORS, 'tensors', 'Choose a type that stores a weight in fewer tensors.');
  }
  if (shards.some(({ header }) => header.length > MAX_HEADER_BYTES)) {
    throw limitExceeded(output, MAX_HEADER_BYTES, 'bytes of header', 'Lower --max-shard-size.');
  }
}
