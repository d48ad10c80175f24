// `--vision`: a multimodal model as mlx-vlm holds it after loading, and the reasons to refuse one.

import { type Checkpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { refuseUnexpected } from '../../checkpoint/matching.js';
import { architectureOfCheckpoint } from '../../checkpoint/model.js';
import {
  checkTowerIsWhole,
  type Towers,
  towersOf,
  towerViewIn,
  usedWeights,
  whyUnused,
  withoutTowers,
} from '../../checkpoint/towers.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { declaredType } from '../../models/index.js';
import { type Architecture, dropReason } from '../../models/shared/architecture.js';
import { mlxLayoutOf } from '../../models/shared/mlx.js';
import { textNameIn } from '../../models/shared/vlm.js';
import { type Dropped, kept, type TypedTensor, treatmentOf } from '../../tensor/draft.js';
import { roleOf } from '../../tensor/roles.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { describeTensors } from '../../text/phrases.js';
import type { SideFiles } from '../shared/side-files.js';
import { isHeadACopy, type MlxDraft, mlxDraft, withConfiguredFloats } from './draft.js';

const TEXT_ALONE = 'Leave out --vision to convert the language model alone.';

/** mlx-vlm's convert quantizes no module with one of these in its name. */
const SPARED = /vision|multi_modal_projector|audio/;

function whyNoTowers(checkpoint: HfCheckpoint): WeightsmithError {
  const { config, weights } = checkpoint;
  const location = locationOf(checkpoint);
  if (![...weights.keys()].some((name) => roleOf(name) === 'vision')) {
    const remedy = 'Leave out --vision, or start from the multimodal model that it was taken from.';
    return new WeightsmithError('usage', `${location} has no vision tower. ${remedy}`);
  }
  if (!(config instanceof Config) || !config.has('vision_config')) {
    const found = `${location} has the tensors of a vision tower, but no vision_config in a ${CONFIG_NAME}`;
    return new WeightsmithError('bad-config', `${found}. Copy in the multimodal model's own. ${TEXT_ALONE}`);
  }
  const found = `${location} is a "${declaredType(config)}" model, and mlx-vlm's layout of its vision tower is not known`;
  const instead = architectureOfCheckpoint(checkpoint)?.mlx ? ` ${TEXT_ALONE}` : '';
  return new WeightsmithError('unsupported', `${found}. Use mlx_vlm.convert for the whole model.${instead}`);
}

export function noTowerInGguf(checkpoint: Checkpoint): WeightsmithError {
  const remedy = 'Convert it to a folder first, with --mmproj naming its projector, or leave out --vision.';
  return new WeightsmithError('usage', `${locationOf(checkpoint)} is a GGUF, which holds no vision tower. ${remedy}`);
}

function requireTowers(checkpoint: HfCheckpoint): Towers {
  if (checkpoint.config instanceof Error) throw checkpoint.config;
  const towers = towersOf(checkpoint);
  if (!towers) throw whyNoTowers(checkpoint);
  return towers;
}

/** The projector's defaults and the layout's, each in the section of config.json that it belongs to. */
function defaultsOf({ projector, layout }: Towers): JsonObject {
  const entries = Object.entries(projector.defaults ?? {});
  const isOuter = ([key]: [string, unknown]): boolean => projector.outerKeys?.includes(key) ?? false;
  const own = new Config(layout.defaults ?? {}, CONFIG_NAME);
  return {
    ...Object.fromEntries(entries.filter(isOuter)),
    ...own.values,
    vision_config: {
      ...Object.fromEntries(entries.filter((entry) => !isOuter(entry))),
      ...own.section('vision_config').values,
    },
  };
}

function withDefaults(config: Config, defaults: JsonObject): Config {
  const filled = Object.entries(defaults).map(([key, value]) => [
    key,
    isJsonObject(value) ? withDefaults(config.section(key), value).values : (config.get(key) ?? value),
  ]);
  return config.with(Object.fromEntries(filled));
}

/** The family with mlx-vlm's language model in the place of mlx-lm's. */
function inMlxVlm(architecture: Architecture): Architecture {
  const mlx = mlxLayoutOf(architecture);
  const { spared = [], ...text } = mlx.vlm?.text ?? {};
  return { ...architecture, mlx: { ...mlx, ...text, runtime: 'mlx-vlm', spared: [SPARED, ...spared] } };
}

export async function vlmDraft(checkpoint: HfCheckpoint, signal?: AbortSignal): Promise<MlxDraft> {
  const towers = requireTowers(checkpoint);
  const { unexpected } = checkTowerIsWhole(towers);
  // mlx-vlm refuses a tensor too many.
  refuseUnexpected(checkpoint, towers.architecture, unexpected, 'Check that the config belongs to these weights.');
  const architecture = inMlxVlm(towers.architecture);
  const defaults = defaultsOf(towers);
  const rest = { ...withoutTowers(towers), config: withDefaults(checkpoint.config as Config, defaults) };
  const draft = mlxDraft(rest, await isHeadACopy(rest, signal, architecture), architecture);
  const text = draft.tensors.map((tensor) => ({ ...tensor, name: textNameIn(towers.layout, 'mlx', tensor.name) }));

  const tensors = usedWeights(towers).map((each) => kept(towerViewIn('mlx', towers, each)));
  const unused = towers.weights.flatMap((each) => {
    const reason = whyUnused(towers, each);
    return reason ? [{ name: each.weight.name, reason }] : [];
  });
  return {
    ...draft,
    tensors: [...(draft.isAsStored ? tensors : withConfiguredFloats(tensors, rest.config, architecture)), ...text],
    dropped: [...draft.dropped, ...unused],
    vlm: { ...towers.layout, defaults },
  };
}

/** As it loads such a model, mlx-vlm puts the embedding's codes in the head's place, and keeps the head's scales. */
export function checkCopiedHead({ model }: MlxDraft, tensors: readonly TypedTensor[]): void {
  if (model.architecture.mlx?.head !== 'copy') return;
  const [embedding, head] = ['embedding', 'head'].map((role) => tensors.find((tensor) => tensor.role === role));
  if (!embedding || !head || embedding.dtype === head.dtype) return;
  const found = `mlx-vlm takes the head of ${model.architecture.label} from the embedding, but ${embedding.name} would be ${embedding.dtype} and ${head.name} ${head.dtype}`;
  throw new WeightsmithError('bad-recipe', `${found}. Give both one type with --recipe.`);
}

export function processorWarnings({ folder }: Checkpoint, { files }: SideFiles): Warning[] {
  const hasOne = files.some(({ name }) => /^(pre)?processor_config\.json$/.test(name));
  const found = `${folder.location} has no preprocessor_config.json or processor_config.json, which say how mlx-vlm must prepare an image.`;
  return warningIf(
    !hasOne,
    'no-processor',
    `${found} Copy them into the result from the model that it was trained from.`,
  );
}

/** Without `--vision`, a folder of mlx-vlm's is quantized as any bag of tensors is. */
export function quantizedTowerWarnings(checkpoint: Checkpoint, tensors: readonly TypedTensor[]): Warning[] {
  const isNewlyQuantized = ({ view, dtype }: TypedTensor): boolean => treatmentOf(view, dtype) === 'quantized';
  const quantized = tensors.filter((tensor) => SPARED.test(tensor.name) && isNewlyQuantized(tensor));
  if (quantized.length === 0 || !towersOf(checkpoint)) return [];
  const found = `This quantizes the tower too (${describeTensors(quantized)}), and mlx-vlm may then compute wrongly`;
  return [{ code: 'quantized-tower', message: `${found}. Pass --vision to leave it as mlx-vlm's convert does.` }];
}

/** Names `--vision` in the reason for each tensor that it would keep. */
export function withVisionHint(checkpoint: Checkpoint, dropped: readonly Dropped[]): readonly Dropped[] {
  const towers = dropped.length > 0 ? towersOf(checkpoint) : undefined;
  if (!towers) return dropped;
  const reasons = new Set(usedWeights(towers).map(({ weight }) => dropReason(towers.architecture, weight.name)));
  return dropped.map(({ name, reason }) => ({
    name,
    reason: reasons.has(reason) ? `${reason}. Pass --vision to keep it, for mlx-vlm` : reason,
  }));
}
