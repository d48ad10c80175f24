import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { isHidden } from '../../checkpoint/choose-files.js';
import { readSafetensorsFiles, type SafetensorsFile } from '../../checkpoint/safetensors-files.js';
import { openShards } from '../../checkpoint/shards.js';
import { describesWeights, openSideFiles } from '../../checkpoint/side-files.js';
import type { Source } from '../../io/source.js';
import { compareBytewise } from '../../text/order.js';

export interface CastSources {
  readonly weightFiles: readonly SafetensorsFile[];
  readonly sideFiles: readonly Source[];
}

const byName = (a: Source, b: Source): number => compareBytewise(a.name, b.name);

/** Every file of a named folder and its subfolders. Beside a named file, or where there is no listing, only the model's own. */
export async function findCastSources(checkpoint: HfCheckpoint): Promise<CastSources> {
  const { folder, namedFile, files } = checkpoint;
  const own = files.map(({ source }) => source);
  const listed =
    namedFile === undefined && folder.names ? [...folder.names, ...((await folder.nestedNames?.()) ?? [])] : undefined;
  const wanted = listed?.filter((name) => !isHidden(name.split('/').at(-1) ?? '') && !describesWeights(name));
  const all = wanted ? await openShards(folder, wanted) : [...own, ...(await openSideFiles(checkpoint))];
  const holdsWeights = (source: Source): boolean => own.includes(source) || /\.safetensors$/i.test(source.name);
  return {
    weightFiles: await readSafetensorsFiles(all.filter(holdsWeights).sort(byName)),
    sideFiles: all.filter((source) => !holdsWeights(source)).sort(byName),
  };
}
