// A flash-moe pack's files have no headers, so each is judged by the manifest.

import type { WeightFile } from '../../checkpoint/checkpoint.js';
import { EXPERT_BITS, layerFileName } from '../../containers/flat/experts.js';
import { BLOB_NAME, MANIFEST_NAME, readManifest } from '../../containers/flat/manifest.js';
import { mapInBatches } from '../../io/batches.js';
import { type Folder, readWhole, type Source } from '../../io/source.js';
import { layerNumbers } from '../../models/shared/architecture.js';
import { Config } from '../../text/config.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { expertFile } from './index.js';

/** By a file's name, what reads its tensors. */
export type Readers = Map<string, (source: Source) => WeightFile | Promise<WeightFile>>;

/** If any layer of experts is there, all should be. */
export async function packReaders(folder: Folder): Promise<Readers> {
  const manifest = await folder.open(MANIFEST_NAME);
  if (!manifest) return new Map();
  const { config: values } = parseJsonObject(await readWhole(manifest), manifest.location);
  const config = new Config(isJsonObject(values) ? values : {}, `${manifest.location} (config)`);
  const readers: Readers = new Map();
  readers.set(BLOB_NAME, async (source) => ({ source, tensors: (await readManifest(manifest, source)).tensors }));
  const layers = layerNumbers(config, 'num_hidden_layers');
  for (const bits of EXPERT_BITS) {
    const present = await mapInBatches(layers, (layer) => folder.open(layerFileName(bits, layer)));
    if (!present.some(Boolean)) continue;
    for (const layer of layers)
      readers.set(layerFileName(bits, layer), (source) => expertFile(source, layer, bits, config));
    break;
  }
  return readers;
}
