// `--vision`: a multimodal model as mlx-vlm holds it after loading, and the reasons to refuse one.

import { type Checkpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { missingTensors } from '../../checkpoint/matching.js';
import { architectureOfCheckpoint } from '../../checkpoint/model.js';
import { isUnused, type Towers, towersOf, towerViewIn, withoutTowers } from '../../checkpoint/towers.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { declaredType } from '../../models/index.js';
import { type Architecture, dropReason } from '../../models/shared/architecture.js';
import { mlxLayoutOf } from '../../models/shared/mlx.js';
import { boundedCount } from '../../models/shared/rules.js';
import { textNameIn } from '../../models/shared/vlm.js';
import { type Dropped, kept, type TypedTensor, treatmentOf } from '../../tensor/draft.js';
import { roleOf } from '../../tensor/roles.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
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

const LAYER = /(?<=^|\.)(layers|blocks)\.(\d+)\./;

/** Without rules, what shows a gap is an empty module, or a layer that lacks what another has. */
function checkWhole({ checkpoint, architecture, layout, weights }: Towers): void {
  const stored = new Set(weights.map(({ module }) => module));
  const missing = layout.vision.filter((module) => !stored.has(module)).map(({ hf }) => `${hf[0]}*`);

  const names = new Set(weights.filter(({ module }) => module === layout.vision[0]).map(({ weight }) => weight.name));
  const inLayer = (name: string, layer: number): string => name.replace(LAYER, `$1.${layer}.`);
  const ofAnyLayer = new Set([...names].filter((name) => LAYER.test(name)).map((name) => inLayer(name, 0)));
  const settings = (checkpoint.config as Config).section('vision_config');
  const { depthKey = 'num_hidden_layers' } = layout;
  const depth = settings.has(depthKey) ? boundedCount(settings, depthKey) : 1;
  for (let layer = 0; layer < depth; layer++) {
    missing.push(...[...ofAnyLayer].map((name) => inLayer(name, layer)).filter((name) => !names.has(name)));
  }
  if (missing.length > 0) throw missingTensors(checkpoint, architecture, missing);
}

/** The family with mlx-vlm's language model in the place of mlx-lm's. */
function inMlxVlm(architecture: Architecture): Architecture {
  const mlx = mlxLayoutOf(architecture);
  const { spared = [], ...text } = mlx.vlm?.text ?? {};
  return { ...architecture, mlx: { ...mlx, ...text, runtime: 'mlx-vlm', spared: [SPARED, ...spared] } };
}

export async function vlmDraft(checkpoint: HfCheckpoint, signal?: AbortSignal): Promise<MlxDraft> {
  const towers = requireTowers(checkpoint);
  checkWhole(towers);
  const architecture = inMlxVlm(towers.architecture);
  const rest = withoutTowers(towers);
  const draft = mlxDraft(rest, await isHeadACopy(rest, signal, architecture), architecture);
  const text = draft.tensors.map((tensor) => ({ ...tensor, name: textNameIn(towers.layout, 'mlx', tensor.name) }));

  const used = towers.weights.filter((each) => !isUnused(towers, each));
  const tensors = used.map((each) => kept(towerViewIn('mlx', towers, each)));
  const unused = towers.weights
    .filter((each) => isUnused(towers, each))
    .map(({ weight }) => ({ name: weight.name, reason: 'the tower does not compute with them' }));
  return {
    ...draft,
    tensors: [...(draft.isAsStored ? tensors : withConfiguredFloats(tensors, rest.config, architecture)), ...text],
    dropped: [...draft.dropped, ...unused],
    vlm: towers.layout,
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
  const keepable = new Set(towers.weights.filter((each) => !isUnused(towers, each)).map(({ weight }) => weight.name));
  const reasons = new Set([...keepable].map((name) => dropReason(towers.architecture, name)));
  return dropped.map(({ name, reason }) => ({
    name,
    reason: reasons.has(reason) ? `${reason}. Pass --vision to keep it, for mlx-vlm` : reason,
  }));
}
