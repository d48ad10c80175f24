import { roundsScales } from '../tensor/repack.js';
import { type Treatment, treatmentOf } from '../tensor/treatment.js';
import { sourceNames } from '../tensor/view.js';
import type { StoredTensor } from '../tensor/weight.js';
import type { PlannedTensor } from './plan.js';

/** A planned tensor as dry runs and receipts show it. */
export interface TensorDescription extends StoredTensor {
  /** The stored tensors that it is made from, and their type. Empty for one that is computed from the config. */
  readonly from: readonly string[];
  readonly fromDtype: string;
  readonly treatment: Treatment;
  /** For a repacked tensor: whether its scales may not fit their new type exactly. */
  readonly roundsScales?: boolean;
  /** Why it has its type. For people: the wording may change. */
  readonly reason: string;
}

export function describeTensor(tensor: PlannedTensor): TensorDescription {
  const { name, dtype, shape, offset, bytes, stride, view, subtensor, reason } = tensor;
  const weightType = subtensor?.encoded ? subtensor.weight.dtype : dtype;
  const treatment = treatmentOf(view, weightType);
  return {
    name,
    dtype,
    shape,
    offset,
    bytes,
    ...(stride === undefined ? {} : { stride }),
    from: sourceNames(view),
    fromDtype: view.dtype,
    treatment,
    ...(treatment === 'repacked' ? { roundsScales: roundsScales(view, weightType) } : {}),
    reason,
  };
}
