// What a folder with a config.json tells `inspect`, `verify` and `diff`. It serves MLX too.
// Whatever reads side files is loaded only on demand, to keep it out of an inspection's start-up.

import { type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { hfModel, partialHfModel } from '../../checkpoint/model.js';
import { checkTowerIsWhole, matchTower, type Towers, towersOf, withoutTowers } from '../../checkpoint/towers.js';
import { ungatheredFault } from '../../checkpoint/training-state.js';
import { translate } from '../../checkpoint/translate.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { readSafetensors, readShardIndex } from '../../containers/safetensors.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import type { Folder } from '../../io/source.js';
import { architectureOfConfig, declaredType } from '../../models/index.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import {
  type Examiner,
  type ExpectedFiles,
  lacksHead,
  type MatchedTensors,
  type SideDataOutcomes,
  type Subject,
} from '../shared/examine.js';
import { noTensorMap, type Outcome, skipped } from '../shared/examine-findings.js';

/** Any other file may be an adapter or one shard, beside the config of a whole model. */
const WHOLE_MODEL = /^(model\.safetensors|pytorch_model\.bin|model_weights\.(json|bin)|.*\.index\.json)$/;

const ONE_FILE = 'one file was named, not a whole model';

const isWholeModel = (namedFile: string | undefined): boolean => namedFile === undefined || WHOLE_MODEL.test(namedFile);

const vlmTowers = (checkpoint: HfCheckpoint): Towers | undefined =>
  checkpoint.dialect === 'mlx' ? towersOf(checkpoint) : undefined;

function problemsOf(checkpoint: HfCheckpoint): readonly Warning[] {
  const sign = quantizationSign(checkpoint);
  if (sign) {
    const message = `This model is quantized (${sign}). Parameters and bits count its stored numbers, not the weights packed in them.`;
    return [{ code: 'packed-weights', message }];
  }
  try {
    const { config } = checkpoint;
    if (config instanceof Error) throw config;
    const ungathered = ungatheredFault(checkpoint.weights, locationOf(checkpoint));
    if (ungathered) throw ungathered;
    if (!config || (!architectureOfConfig(config) && !declaredType(config))) return [];
    const towers = vlmTowers(checkpoint);
    if (towers) checkTowerIsWhole(towers);
    const model = hfModel(towers ? withoutTowers(towers) : checkpoint);
    translate(model, 'mlx');
    return model.warnings;
  } catch (error) {
    if (error instanceof WeightsmithError) return [{ code: error.code, message: error.message }];
    throw error;
  }
}

function matchTensors(checkpoint: HfCheckpoint): MatchedTensors | string {
  const { config, namedFile } = checkpoint;
  if (!isWholeModel(namedFile)) return ONE_FILE;
  if (!(config instanceof Config)) return `there is no ${config ? 'sound ' : ''}${CONFIG_NAME}`;
  if (!architectureOfConfig(config)) return noTensorMap(declaredType(config));
  const sign = quantizationSign(checkpoint);
  if (sign) return `the model is quantized in a way that is not decoded (${sign})`;

  let amiss: Omit<MatchedTensors, 'model'> = { missing: [], unexpected: [] };
  const model = hfModel(checkpoint, undefined, (missing, unexpected) => {
    amiss = { missing, unexpected };
  });
  const { head } = model.architecture.text;
  const lacked = head && lacksHead(checkpoint, model) ? [head.name] : [];
  const towers = vlmTowers(checkpoint);
  const { missing = [], unexpected = [] } = towers ? matchTower(towers) : {};
  return {
    model,
    missing: [...amiss.missing, ...lacked, ...missing],
    unexpected: [...amiss.unexpected, ...unexpected],
  };
}

/** `checkOwnTokenizer` is for a format that keeps its tokenizer in other files than transformers does. */
export async function checkSideFiles(
  { folder, file, model }: Subject<HfCheckpoint>,
  signal: AbortSignal | undefined,
  checkOwnTokenizer?: (folder: Folder) => Promise<Outcome>,
): Promise<SideDataOutcomes> {
  if (!isWholeModel(file)) return { config: skipped(ONE_FILE), tokenizer: skipped(ONE_FILE) };
  const { checkConfig, checkTokenizer } = await import('./examine-files.js');
  const tokenizer = await (checkOwnTokenizer?.(folder) ?? checkTokenizer(folder, model, signal));
  return { config: await checkConfig(folder, model), tokenizer };
}

async function expectedFiles(folder: Folder, chosen: readonly string[]): Promise<ExpectedFiles> {
  const [first = ''] = chosen;
  const file = /\.json$/i.test(first) ? await folder.open(first) : undefined;
  if (!file) return { names: chosen };
  const shardOf = await readShardIndex(file);
  return { names: [...new Set(shardOf.values())].sort(), index: { file, shardOf } };
}

export const hfExaminer: Examiner<HfCheckpoint> = {
  describe: (checkpoint) => ({
    architecture: checkpoint.config instanceof Config ? declaredType(checkpoint.config) : undefined,
    metadata: Object.fromEntries(checkpoint.metadata),
    problems: problemsOf(checkpoint),
  }),
  matchTensors,
  checkSideData: checkSideFiles,
  claimsFile: () => true,
  expectedFiles,
  headerReaders: {
    safetensors: readSafetensors,
    pytorch: async (source) => (await import('../../containers/torch/read.js')).readTorch(source),
  },
  partialModel: partialHfModel,
  comparable: async (checkpoint, model) =>
    (await import('./examine-comparable.js')).comparableFolder(checkpoint, model),
};
