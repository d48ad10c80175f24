// Which tensors cannot be quantized without an importance matrix.

import { encodingOf } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { describeTensors } from '../../text/phrases.js';
import { isEmbedding, isHead } from '../mix.js';
import type { Preset } from '../presets.js';
import type { ImportanceMatrix } from './matrix.js';

/** Their encoders run without importances, but llama-quantize allows that only for the embedding and the head. */
const POOR_WITHOUT_IMPORTANCE = ['IQ1_M', 'IQ2_S', 'IQ3_XXS'];

/** llama-imatrix does not measure these two unless asked, so their absence is no gap. */
export const isUsuallyMeasured = (tensor: TensorInfo): boolean => !isEmbedding(tensor) && !isHead(tensor);

/** For a tensor that is to be encoded in its `dtype`. */
export function needsImportance(tensor: TensorInfo, preset?: Preset): boolean {
  const { dtype } = tensor;
  if (encodingOf(dtype).needsImportance) return true;
  const isPoor = POOR_WITHOUT_IMPORTANCE.includes(dtype) || (preset?.needsImportance === true && dtype === preset.base);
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
