import { isMerged } from '../encodings/packings/low-rank.js';
import type { StoredPart } from '../encodings/packings/packing.js';
import { encodingOf } from '../encodings/registry.js';
import { repacks } from './repack.js';
import type { View } from './view.js';

/** What happens to a tensor's numbers on their way. Moving them about does not count. */
export type Treatment = 'copied' | 'cast' | 'computed' | 'decoded' | 'quantized' | 'repacked' | 'requantized';

/** The tensors that a packed weight was published in, if the view is all of it, unchanged. */
export function publishedParts({ runs, shuffle, transposed, map }: View): readonly StoredPart[] | undefined {
  const [run] = runs;
  const stored = run?.packed?.packing.stored;
  const isWhole = runs.length === 1 && run?.values === stored?.values;
  return isWhole && !shuffle && !transposed && !map ? stored?.parts : undefined;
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
  return (from.loadedAs ? publishedParts(view) : !breaksBlocks(view)) ? 'copied' : 'requantized';
}
