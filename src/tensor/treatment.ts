import { encodingOf } from './encoding.js';
import { isMerged } from './low-rank.js';
import { repacks } from './repack.js';
import type { StoredSubtensor } from './values.js';
import type { View } from './view.js';

/** What happens to a tensor's numbers on their way. Moving them about does not count. */
export type Treatment = 'copied' | 'cast' | 'computed' | 'decoded' | 'quantized' | 'repacked' | 'requantized';

/** The tensors that a prequantized weight is stored in, if the view is all of it, unchanged. */
export function prequantizedSubtensors({
  extents,
  shuffle,
  transposed,
  map,
}: View): readonly StoredSubtensor[] | undefined {
  const [extent] = extents;
  const stored = extent?.packed?.packing.stored;
  const isWhole = extents.length === 1 && extent?.values === stored?.values;
  return isWhole && !shuffle && !transposed && !map ? stored?.subtensors : undefined;
}

/** Values that move singly, or in pieces smaller than a block, have to be decoded. */
function breaksBlocks({ dtype, shuffle, transposed, map }: View): boolean {
  const { blockValues } = encodingOf(dtype);
  return Boolean(transposed || map) || (shuffle?.width ?? blockValues) % blockValues !== 0;
}

/** `dtype` is the type of the whole weight that the view becomes. */
export function treatmentOf(view: View, dtype: string): Treatment {
  const [from, to] = [encodingOf(view.dtype), encodingOf(dtype)];
  if (from.kind !== 'quantized') {
    if (to.kind === 'quantized') return 'quantized';
    if (view.constant || view.map || isMerged(view)) return 'computed';
    return dtype === view.dtype ? 'copied' : 'cast';
  }
  if (to.kind !== 'quantized') return 'decoded';
  if (dtype !== view.dtype) return repacks(view, dtype) ? 'repacked' : 'requantized';
  return (from.loadedAs ? prequantizedSubtensors(view) : !breaksBlocks(view)) ? 'copied' : 'requantized';
}
