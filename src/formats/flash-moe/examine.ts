// A flash-moe pack is examined as the MLX model that it holds. Its files have no headers, so each is judged by the manifest.

import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { openShards } from '../../checkpoint/shards.js';
import {
  BLOB_NAME,
  EXPERT_BITS,
  layerFileName,
  MANIFEST_NAME,
  readManifest,
  TOKENIZER_NAME,
  VOCABULARY_NAME,
} from '../../containers/flat.js';
import { type Folder, mapInBatches, readWhole } from '../../io/source.js';
import { layerNumbers } from '../../models/shared/rules.js';
import { Config } from '../../text/config.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';
import { checkSideFiles, hfExaminer } from '../hf/examine.js';
import type { Examiner, ExpectedFiles, HeaderReader, MatchedTensors } from '../shared/examine.js';
import { openPresent } from '../shared/examine.js';
import { type Outcome, skipped } from '../shared/examine-findings.js';
import { expertFile, PACK_PREFIX } from './open.js';

/** If any layer of experts is there, all should be. */
async function expectedFiles(folder: Folder): Promise<ExpectedFiles> {
  const manifest = await folder.open(MANIFEST_NAME);
  if (!manifest) return { names: [] };
  const { config: values } = parseJsonObject(await readWhole(manifest), manifest.location);
  const config = new Config(isJsonObject(values) ? values : {}, `${manifest.location} (config)`);
  const readers = new Map<string, HeaderReader>();
  readers.set(BLOB_NAME, (source) => readManifest(manifest, source));
  const layers = layerNumbers(config, 'num_hidden_layers');
  for (const bits of EXPERT_BITS) {
    const present = await mapInBatches(layers, (layer) => folder.open(layerFileName(bits, layer)));
    if (!present.some(Boolean)) continue;
    for (const layer of layers)
      readers.set(layerFileName(bits, layer), async (source) => expertFile(source, layer, bits, config));
    break;
  }
  return { names: [...readers.keys()], readers };
}

const lacksExperts = ({ warnings }: HfCheckpoint): boolean => warnings.some(({ code }) => code === 'no-experts');

/** A pack that lost its first layer opens as one without experts. */
async function checkComplete(checkpoint: HfCheckpoint): Promise<void> {
  const { folder } = checkpoint;
  if (lacksExperts(checkpoint)) await openShards(folder, (await expectedFiles(folder)).names);
}

function matchTensors(checkpoint: HfCheckpoint): MatchedTensors | string {
  const matched = hfExaminer.matchTensors(checkpoint);
  if (typeof matched === 'string' || !lacksExperts(checkpoint)) return matched;
  return { ...matched, missing: matched.missing.filter((name) => !name.includes('.experts.')) };
}

async function checkTokenizer(folder: Folder): Promise<Outcome> {
  const found = (await openPresent(folder, [TOKENIZER_NAME, VOCABULARY_NAME])).map(({ name }) => name);
  return skipped(found.length === 0 ? 'the pack has none' : `only a receipt's hashes cover ${listSome(found)}`);
}

export const packExaminer: Examiner<HfCheckpoint> = {
  ...hfExaminer,
  describe: (checkpoint) => ({ ...hfExaminer.describe(checkpoint), weightPrefix: PACK_PREFIX }),
  matchTensors,
  checkComplete,
  checkSideData: (subject, signal) => checkSideFiles(subject, signal, subject.checkpoint && checkTokenizer),
  claimsFile: (name) => name === MANIFEST_NAME || name === BLOB_NAME,
  expectedFiles,
};
