// Which tensors cannot be quantized without an importance matrix.

import { quantTypeOf } from '../../quant/index.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { describeTensors } from '../../text/phrases.js';
import { isEmbedding, isHead } from '../mix.js';
import type { Preset } from '../presets.js';
import type { ImportanceMatrix } from './matrix.js';

/** llama-imatrix does not measure these two unless asked, so their absence is no gap. */
export const isUsuallyMeasured = (tensor: TensorInfo): boolean => !isEmbedding(tensor) && !isHead(tensor);

/** For a tensor that is to be encoded in its `dtype`. */
export function needsImportance(tensor: TensorInfo, preset?: Preset): boolean {
  const { dtype } = tensor;
  const importance = quantTypeOf(dtype)?.importance;
  if (importance === 'required') return true;
  const isPoor = importance === 'expected' || (preset?.needsImportance === true && dtype === preset.base);
  return isPoor && isUsuallyMeasured(tensor);
}

/** `needy` have the types that they cannot be given. */
export function describeNeed(needy: readonly TensorInfo[], matrix: ImportanceMatrix | undefined): string {
  const types = [...new Set(needy.map(({ dtype }) => dtype))].join(' or ');
  const lack = matrix
    ? `${matrix.source.name} has nothing for ${needy.length === 1 ? 'it' : 'them'}`
    : 'none was given';
  return `An importance matrix is needed to write ${describeTensors(needy)} as ${types}, and ${lack}.`;
}
