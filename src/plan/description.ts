import type { StoredTensor } from '../containers/stored-tensor.js';
import type { PlannedTensor } from './plan.js';
import { sourceNames } from './view.js';

/** A planned tensor as dry runs and receipts show it. */
export interface TensorDescription extends StoredTensor {
  /** The stored tensors that it is made from, and their type. Empty for one that is computed from the config. */
  readonly from: readonly string[];
  readonly fromDtype: string;
  /** Why it has its type. For people: the wording may change. */
  readonly reason: string;
}

export function describeTensor({
  name,
  dtype,
  shape,
  offset,
  bytes,
  stride,
  view,
  reason,
}: PlannedTensor): TensorDescription {
  return {
    name,
    dtype,
    shape,
    offset,
    bytes,
    ...(stride === undefined ? {} : { stride }),
    from: sourceNames(view),
    fromDtype: view.dtype,
    reason,
  };
}
