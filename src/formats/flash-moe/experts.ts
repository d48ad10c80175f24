import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import {
  expertFolder,
  expertIndexText,
  expertModule,
  layerFileName,
  layerLayout,
  layoutText,
  PROJECTIONS,
} from '../../containers/flat/experts.js';
import { literalFile, type PlannedFile } from '../../plan/plan.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import type { Weight } from '../../tensor/weight.js';
import { PACK_PREFIX } from './open.js';

const INDEX_NAME = 'expert_index.json';

/** Each layer's three stacks, in the engine's order. */
export function stacksByLayer(stacks: readonly TypedTensor[], layers: readonly number[]): TypedTensor[][] {
  const byName = new Map(stacks.map((stack) => [stack.name, stack]));
  return layers.map((layer) =>
    PROJECTIONS.map((projection) => byName.get(`${expertModule(layer, projection)}.weight`) as TypedTensor),
  );
}

export function expertFiles(layers: readonly (readonly TypedTensor[])[], bits: number): PlannedFile[] {
  const files = layers.map((stacks, layer) => ({
    name: layerFileName(bits, layer),
    ...layerLayout(stacks.flatMap(storedTensors)),
  }));
  return [
    ...files,
    literalFile(`${expertFolder(bits)}/layout.json`, layoutText(files[0]?.tensors ?? [], files.length)),
  ];
}

/** The source's own parts of each layer, if they lie just as the engine's scripts expect them. */
function subtensorsInSource(
  { weights }: HfCheckpoint,
  layers: readonly (readonly TypedTensor[])[],
): Weight[][] | undefined {
  const subtensorsOf = ({ name, dtype }: TypedTensor): readonly Weight[] => {
    const stored = weights.get(PACK_PREFIX + name);
    return (stored?.dtype === dtype && stored.subtensors) || [];
  };
  const isAsStored = layers.flat().every((stack) => subtensorsOf(stack).length > 0);
  return isAsStored ? layers.map((stacks) => stacks.flatMap(subtensorsOf)) : undefined;
}

/** As flash-moe's does, it points into the source's shards. Where those do not hold the experts as packed, it points into the pack. */
export function expertIndexFile(
  checkpoint: HfCheckpoint,
  layers: readonly (readonly TypedTensor[])[],
  packed: readonly PlannedFile[],
): PlannedFile[] {
  const inSource = subtensorsInSource(checkpoint, layers)?.map((subtensors) =>
    subtensors.map((subtensor) => ({ ...subtensor, file: subtensor.source.name })),
  );
  // flash-moe's script opens this path as it stands, from any folder, and expands no `~`.
  const modelPath = checkpoint.folder.path;
  if (inSource && modelPath !== undefined) return [literalFile(INDEX_NAME, expertIndexText(modelPath, inSource))];
  const inPack = packed
    .filter(({ tensors }) => tensors.length > 0)
    .map(({ name, tensors }) => tensors.map((tensor) => ({ ...tensor, file: name })));
  return inPack.length > 0 ? [literalFile(INDEX_NAME, expertIndexText('.', inPack))] : [];
}
