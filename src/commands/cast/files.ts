import { realpathSync } from 'node:fs';
import path from 'node:path';
import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { isHidden } from '../../checkpoint/choose-files.js';
import { openShards } from '../../checkpoint/shards.js';
import { describesWeights, openSideFiles } from '../../checkpoint/side-files.js';
import { openSubfolders } from '../../checkpoint/subfolders.js';
import { ADAPTER_CONFIG_NAME, ADAPTER_FILE, isAdapter } from '../../checkpoint/training-state.js';
import type { Warning } from '../../errors.js';
import { readSafetensorsFiles, type SafetensorsFile } from '../../formats/shared/found-files.js';
import { STALE_ADAPTER } from '../../formats/shared/side-files.js';
import type { Folder, Source } from '../../io/source.js';
import { compareBytewise } from '../../text/order.js';

export interface CastSources {
  readonly weightFiles: readonly SafetensorsFile[];
  readonly sideFiles: readonly Source[];
  readonly warnings: readonly Warning[];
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
  const found = wanted
    ? await openShards(folder, wanted)
    : [...own, ...(await openSideFiles(checkpoint)), ...(await openSubfolders(checkpoint)).sources];
  const hasAdapter = isAdapter(checkpoint) || found.some(({ name }) => ADAPTER_FILE.test(name));
  const all = found.filter(({ name }) => hasAdapter || name !== ADAPTER_CONFIG_NAME);
  const holdsWeights = (source: Source): boolean => own.includes(source) || /\.safetensors$/i.test(source.name);
  return {
    weightFiles: await readSafetensorsFiles(all.filter(holdsWeights).sort(byName)),
    sideFiles: all.filter((source) => !holdsWeights(source)).sort(byName),
    warnings: all.length < found.length ? [STALE_ADAPTER] : [],
  };
}
