import { type Warning, WeightsmithError } from '../../errors.js';
import { layerOf } from '../../recipes/mix.js';
import type { Dropped, TypedTensor } from '../../tensor/draft.js';

interface Pruned {
  readonly tensors: readonly TypedTensor[];
  readonly dropped: readonly Dropped[];
  /** How many layers are left. */
  readonly layers: number;
  readonly warnings: readonly Warning[];
}

/** llama-quantize looks each tensor's data up under its new name. */
const RENUMBERED: Warning = {
  code: 'layers-renumbered',
  message:
    'The named layers are removed and later ones move down. llama-quantize b9222 differs: it always drops the weights of the last layers.',
};

/** Drops whole layers and closes up the numbers of the rest. */
export function pruneLayers(all: readonly TypedTensor[], pruned: readonly number[]): Pruned {
  const present = [...new Set(all.map(({ name }) => layerOf(name)))]
    .filter((layer) => layer >= 0)
    .sort((a, b) => a - b);
  const absent = pruned.find((layer) => !present.includes(layer));
  if (absent !== undefined) {
    throw new WeightsmithError(
      'usage',
      `--prune-layers names layer ${absent}, but the model has ${present.length} layers, counted from 0.`,
    );
  }
  const remaining = present.filter((layer) => !pruned.includes(layer));
  const isPruned = ({ name }: TypedTensor): boolean => pruned.includes(layerOf(name));
  const renumbered = (name: string): string => name.replace(/^blk\.\d+/, `blk.${remaining.indexOf(layerOf(name))}`);
  return {
    tensors: all
      .filter((tensor) => !isPruned(tensor))
      .map((tensor) => ({ ...tensor, name: renumbered(tensor.name), measuredAs: tensor.name })),
    dropped: all.filter(isPruned).map(({ name }) => ({ name, reason: 'their layers were pruned' })),
    layers: remaining.length,
    warnings: remaining.some((layer, index) => layer !== index) ? [RENUMBERED] : [],
  };
}
