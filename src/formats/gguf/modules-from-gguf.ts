// sentence-transformers' modules, rebuilt from a GGUF's pooling type and dense layers.
import type { GgufCheckpoint } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { MODULES_NAME } from '../../checkpoint/side-files.js';
import { SINGLE_FILE_NAME, safetensorsHeader } from '../../containers/safetensors.js';
import { warningIf } from '../../errors.js';
import { DENSE_MODULES } from '../../models/shared/dense-layers.js';
import { CLASSIFIER, RANK_POOLING, rowsOf } from '../../models/shared/encoder.js';
import { literalFile, type PlannedFile } from '../../plan/plan.js';
import { checkConvertible, floatTypeOf, kept, typed } from '../../tensor/draft.js';
import { rowLength } from '../../tensor/encoding.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { CONFIG_NAME, type Config } from '../../text/config.js';
import type { SideFiles } from '../shared/side-files.js';
import { DENSE_WEIGHT } from './added-heads.js';
import { NORMALIZE_KEY, POOLING_MODES } from './pooling.js';

const DENSE_NAMES = DENSE_MODULES.map((module) => `${module}.weight`);

/** For a folder, which has them in files of their own. */
export function withoutDenseLayers(model: Model): Model {
  return { ...model, matches: model.matches.filter(({ weights }) => !DENSE_NAMES.includes(weights[0]?.name ?? '')) };
}

const jsonFile = (name: string, value: unknown): PlannedFile =>
  literalFile(name, `${JSON.stringify(value, null, 2)}\n`);

/** sentence-transformers loads these only as floats. */
function denseFiles(weight: Weight, folder: string): PlannedFile[] {
  const shape = [rowsOf(weight.shape), rowLength(weight.shape)];
  const stored = kept({ name: DENSE_WEIGHT, view: { ...viewOf(weight), shape } });
  const tensor = floatTypeOf(stored) === stored.dtype ? stored : typed(stored, floatTypeOf(stored), 'decoded');
  checkConvertible([tensor]);
  const config = {
    in_features: shape[1],
    out_features: shape[0],
    bias: false,
    activation_function: 'torch.nn.modules.linear.Identity',
  };
  return [
    jsonFile(`${folder}/${CONFIG_NAME}`, config),
    { name: `${folder}/${SINGLE_FILE_NAME}`, ...safetensorsHeader(new Map([['format', 'pt']]), [tensor]) },
  ];
}

/** `stored` is the metadata under the architecture's prefix. The names are those that every release of the library reads. */
export function modulesFromGguf({ weights }: GgufCheckpoint, stored: Config): SideFiles {
  const type = stored.number('pooling_type', 0);
  const normalizes = stored.flag(NORMALIZE_KEY, false);
  const dense = DENSE_NAMES.flatMap((name) => weights.get(name) ?? []);
  const isKnown = POOLING_MODES.some((mode) => mode.type === type);
  if (!isKnown && dense.length === 0) {
    const isLost = type !== 0 && !(type === RANK_POOLING && weights.has(CLASSIFIER));
    const message = `The folder has no place for the pooling type ${type}, so results may differ from llama.cpp's.`;
    return { files: [], warnings: warningIf(isLost, 'setting-ignored', message) };
  }

  const kinds = ['Transformer', 'Pooling', ...dense.map(() => 'Dense'), ...(normalizes ? ['Normalize'] : [])];
  const modules = kinds.map((kind, idx) => ({
    idx,
    name: String(idx),
    path: idx === 0 ? '' : `${idx}_${kind}`,
    type: `sentence_transformers.models.${kind}`,
  }));
  const pooledBy = isKnown ? type : POOLING_MODES[0].type;
  const pooling = {
    word_embedding_dimension: stored.size('embedding_length'),
    ...Object.fromEntries(POOLING_MODES.map((mode) => [mode.flag, mode.type === pooledBy])),
  };
  const guessed = 'The GGUF names no pooling before its dense layers, so the folder pools by the mean.';
  return {
    files: [
      jsonFile(MODULES_NAME, modules),
      jsonFile(`1_Pooling/${CONFIG_NAME}`, pooling),
      ...dense.flatMap((weight, place) => denseFiles(weight, `${place + 2}_Dense`)),
    ],
    warnings: warningIf(!isKnown, 'setting-guessed', guessed),
  };
}
