import { realpathSync } from 'node:fs';
import path from 'node:path';
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { isHidden } from '../../checkpoint/choose-files.js';
import { readSafetensorsFiles, type SafetensorsFile } from '../../checkpoint/safetensors-files.js';
import { openShards } from '../../checkpoint/shards.js';
import { describesWeights, openSideFiles } from '../../checkpoint/side-files.js';
import type { Folder, Source } from '../../io/source.js';
import { compareBytewise } from '../../text/order.js';

export interface CastSources {
  readonly weightFiles: readonly SafetensorsFile[];
  readonly sideFiles: readonly Source[];
}

const byName = (a: Source, b: Source): number => compareBytewise(a.name, b.name);

/** An earlier result may lie inside the source's folder. */
function liesIn(destination: string, { path: root }: Folder, name: string): boolean {
  return (
    root !== undefined && name.includes('/') && path.join(realpathSync(root), name).startsWith(destination + path.sep)
  );
}

/** Every file of a named folder and its subfolders. Beside a named file, or where there is no listing, only the model's own. */
export async function findCastSources(checkpoint: HfCheckpoint, destination: string): Promise<CastSources> {
  const { folder, namedFile, files } = checkpoint;
  const own = files.map(({ source }) => source);
  const listed =
    namedFile === undefined && folder.names ? [...folder.names, ...((await folder.nestedNames?.()) ?? [])] : undefined;
  const wanted = listed?.filter(
    (name) => !isHidden(name.split('/').at(-1) ?? '') && !describesWeights(name) && !liesIn(destination, folder, name),
  );
  const all = wanted ? await openShards(folder, wanted) : [...own, ...(await openSideFiles(checkpoint))];
  const holdsWeights = (source: Source): boolean => own.includes(source) || /\.safetensors$/i.test(source.name);
  return {
    weightFiles: await readSafetensorsFiles(all.filter(holdsWeights).sort(byName)),
    sideFiles: all.filter((source) => !holdsWeights(source)).sort(byName),
  };
}
