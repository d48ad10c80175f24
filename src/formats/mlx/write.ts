// Writes a model for mlx-lm: gives each tensor its type, and lays out the shards and the side files as mlx-lm does.

import type { Checkpoint, GgufCheckpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { architectureOfCheckpoint, type Model, withDeclaredRoles, withOwnHead } from '../../checkpoint/model.js';
import { MTP_FILE_NAMES } from '../../checkpoint/side-files.js';
import { checkTrainingState } from '../../checkpoint/training-state.js';
import { quantizationSign, refuseUndecodable } from '../../checkpoint/undecoded.js';
import { safetensorsHeader } from '../../containers/safetensors.js';
import { unlessFault, type Warning, warningIf } from '../../errors.js';
import type { MlxLayout } from '../../models/shared/architecture.js';
import { inModuleOrder, MTP_TENSOR } from '../../models/shared/mlx.js';
import { literalFile, type Plan, type PlannedFile } from '../../plan/plan.js';
import { parseMlxScheme } from '../../quant/mlx/index.js';
import { mlxQuantization, usualScheme } from '../../quant/mlx/read.js';
import type { CardStyle } from '../../quant/shared/scheme.js';
import type { RuleList } from '../../recipes/rules.js';
import { checkConvertible, type Draft, droppedWarnings, type TypedTensor } from '../../tensor/draft.js';
import { valueCount } from '../../tensor/encoding.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { CONFIG_NAME } from '../../text/config.js';
import { VOCABULARIES } from '../../tokenizers/files.js';
import { sideFilesFromGguf } from '../gguf/from-gguf.js';
import { cardValuesOf } from '../gguf/general.js';
import { unchangedDraft } from '../shared/drafts.js';
import { withCard } from '../shared/folder-card.js';
import type { Guidance, Target } from '../shared/format.js';
import { planShards, planSideFiles, type SideFiles, singleFile } from '../shared/side-files.js';
import { type Weighing, weighingOf, weighted } from '../shared/weighted.js';
import { ignoredByMlx, type MlxConfigRequest, mlxConfig } from './config.js';
import { checkAffineShapes, ggufMlxDraft, isHeadACopy, type MlxDraft, mlxDraft } from './draft.js';
import { applyMlxRecipe } from './types.js';
import {
  checkCopiedHead,
  noTowerInGguf,
  processorWarnings,
  quantizedTowerWarnings,
  vlmDraft,
  withVisionHint,
} from './vision.js';

/** A tokenizer with code of its own may keep its vocabulary under any name. */
const OTHER_VOCABULARY = /^tekken\.json$|tiktoken|^tokenization_|\.model$/;

function tokenizerWarnings({ folder }: HfCheckpoint, { files }: SideFiles): Warning[] {
  const hasOne = files.some(({ name }) => VOCABULARIES.includes(name) || OTHER_VOCABULARY.test(name));
  const found = `${folder.location} has no tokenizer, and mlx-lm loads no model without one.`;
  const remedy =
    'Copy tokenizer.json and tokenizer_config.json into the result from the model that it was trained from.';
  return warningIf(!hasOne, 'no-tokenizer', `${found} ${remedy}`);
}

async function copiedSideFiles(checkpoint: HfCheckpoint, request: MlxConfigRequest): Promise<SideFiles> {
  // What cannot be decoded here cannot be described either, so its config stays.
  if (quantizationSign(checkpoint)) return planSideFiles(checkpoint, checkpoint.configText);
  const quantization = mlxQuantization(checkpoint.config);
  const scheme = request.scheme ?? (quantization && usualScheme(quantization));
  const text = mlxConfig(checkpoint, { ...request, scheme });
  const side = await planSideFiles(checkpoint, text);
  const ignored = text !== undefined && request.draft ? ignoredByMlx(text, request.draft.model.architecture) : [];
  const untokenized = text === undefined ? [] : tokenizerWarnings(checkpoint, side);
  const unprocessed = request.draft?.vlm ? processorWarnings(checkpoint, side) : [];
  return { files: side.files, warnings: [...side.warnings, ...ignored, ...untokenized, ...unprocessed] };
}

async function rebuiltSideFiles(
  checkpoint: GgufCheckpoint,
  request: MlxConfigRequest & { readonly draft: MlxDraft },
  signal: AbortSignal | undefined,
): Promise<SideFiles> {
  const { model } = request.draft;
  const side = await sideFilesFromGguf(checkpoint, model, request.tensors, signal);
  const draft = { ...request.draft, model: { ...model, config: model.config.with(side.config.values) } };
  const text = mlxConfig(side, { ...request, draft }) ?? side.configText;
  return {
    files: [literalFile(CONFIG_NAME, text), ...side.files],
    warnings: [...side.warnings, ...ignoredByMlx(text, model.architecture)],
  };
}

const MLX_SHARD_BYTES = 5 * 2 ** 30;
const METADATA = new Map([['format', 'mlx']]);
const CARD_STYLE: CardStyle = {
  library: 'mlx',
  tags: ['mlx'],
  runtime: 'MLX',
  example: { language: 'sh', lines: ['mlx_lm.generate --model . --prompt "Hello"'] },
};

/** A source on its way to MLX, before its types are chosen. */
interface Drafted extends Draft {
  /** Absent for an MLX source, which needs no tensor map. */
  readonly whole?: MlxDraft;
  readonly layout: MlxLayout | undefined;
  sideFiles(request: MlxConfigRequest): Promise<SideFiles>;
}

function wholeModel(whole: MlxDraft, sideFiles: Drafted['sideFiles']): Drafted {
  const tensors = [...whole.tensors, ...whole.mtp];
  return { ...whole, tensors, whole, layout: whole.model.architecture.mlx, sideFiles };
}

export async function draftOf(
  checkpoint: Checkpoint,
  { vision }: Target,
  changesTypes: boolean,
  signal?: AbortSignal,
): Promise<Drafted> {
  if (checkpoint.dialect === 'gguf') {
    if (vision) throw noTowerInGguf(checkpoint);
    const draft = ggufMlxDraft(checkpoint);
    return wholeModel(draft, (request) => rebuiltSideFiles(checkpoint, { ...request, draft }, signal));
  }
  const sideFiles: Drafted['sideFiles'] = (request) => copiedSideFiles(checkpoint, request);
  if (vision) return wholeModel(await vlmDraft(checkpoint, signal), sideFiles);
  if (checkpoint.format !== 'mlx')
    return wholeModel(mlxDraft(checkpoint, await isHeadACopy(checkpoint, signal)), sideFiles);

  // Within the format, any bag of tensors converts.
  if (changesTypes) refuseUndecodable(checkpoint, 'Leave out --type to reshard it.');
  const warnings = checkTrainingState(checkpoint);
  checkAffineShapes(checkpoint);
  const { tensors, dropped } = unchangedDraft(checkpoint);
  const layout = architectureOfCheckpoint(checkpoint)?.mlx;
  const needsRoles = changesTypes && (layout?.preciseRoles || layout?.floatRoles);
  return {
    tensors: needsRoles ? withDeclaredRoles(checkpoint, tensors) : tensors,
    dropped,
    warnings,
    layout,
    sideFiles,
  };
}

function folderFiles(tensors: readonly TypedTensor[], layout: MlxLayout | undefined, limit: number): PlannedFile[] {
  const isMtp = ({ name }: TypedTensor): boolean => MTP_TENSOR.test(name);
  const [mtp, others] = [tensors.filter(isMtp), tensors.filter((tensor) => !isMtp(tensor))];
  const trunk = inModuleOrder(others, layout);
  // mlx-lm counts only the parameters of modules that hold no others.
  const parameters = trunk
    .filter(({ name }) => /\.(weight|bias)$/.test(name))
    .reduce((sum, { shape }) => sum + valueCount(shape), 0);
  // mlx-lm lets a weight's subtensors fall into different shards.
  const singles = trunk.flatMap(storedTensors).map((tensor) => [tensor]);
  const shards = planShards(singles, METADATA, limit, parameters);
  return mtp.length === 0
    ? shards
    : [...shards, { name: MTP_FILE_NAMES[0], ...safetensorsHeader(METADATA, mtp.flatMap(storedTensors)) }];
}

const changesTypes = ({ type }: Target, rules: RuleList | undefined): boolean => Boolean(type ?? rules);

/** An MLX source needs no tensor map, and may have none. */
export function modelOfDraft(checkpoint: Checkpoint, { whole }: Drafted): Model | undefined {
  if (whole) return whole.tensors.some(({ role }) => role === 'head') ? withOwnHead(whole.model) : whole.model;
  if (checkpoint.dialect === 'gguf') return undefined;
  return unlessFault(() => checkpoint.config && mlxDraft(checkpoint).model);
}

export async function planMlxDraft(
  checkpoint: Checkpoint,
  draft: Drafted,
  target: Target,
  rules: RuleList | undefined,
  weighing: Weighing | undefined,
): Promise<Plan> {
  const { destination } = target;
  const scheme = parseMlxScheme(target.type ?? '');
  const { whole, layout } = draft;
  const floatType = target.preset?.base;
  const { preciseRoles, floatRoles, spared } = layout ?? {};
  const chosen = applyMlxRecipe(draft.tensors, { scheme, floatType, rules, preciseRoles, floatRoles, spared }, target);
  const { tensors, warnings: gaps } = weighted(chosen.tensors, weighing, target.refine);
  checkConvertible(tensors);
  if (whole) checkCopiedHead(whole, tensors);
  const isCopy = (whole?.isAsStored ?? true) && !changesTypes(target, rules);
  const common = { dropped: draft.dropped, keepsNonFinite: isCopy || (target.allowNonFinite ?? false) };
  const dropped = target.vision ? draft.dropped : withVisionHint(checkpoint, draft.dropped);
  const warnings = [...draft.warnings, ...droppedWarnings(dropped), ...chosen.warnings, ...gaps];
  if (!target.vision) warnings.push(...quantizedTowerWarnings(checkpoint, tensors));

  if (destination.kind === 'file') {
    const message =
      "Only the weights are written. MLX keeps each module's bits and group size in config.json, which a folder would have.";
    const files = [singleFile(checkpoint, destination, METADATA, tensors)];
    return { ...common, files, warnings: [...warnings, { code: 'weights-only', message }] };
  }
  const side = await draft.sideFiles({ draft: whole, tensors, scheme, floatType, listed: scheme && preciseRoles });
  const files = [...folderFiles(tensors, layout, target.maxShardSize ?? MLX_SHARD_BYTES), ...side.files];
  const plan = { ...common, files, warnings: [...warnings, ...side.warnings] };
  if (checkpoint.format === 'mlx' && !changesTypes(target, rules)) return plan;
  const original = { family: architectureOfCheckpoint(checkpoint)?.label, values: await cardValuesOf(checkpoint) };
  return withCard(plan, target, CARD_STYLE, original);
}

export async function planMlx(checkpoint: Checkpoint, target: Target, guidance: Guidance): Promise<Plan> {
  const { rules, matrix, signal } = guidance;
  const draft = await draftOf(checkpoint, target, changesTypes(target, rules), signal);
  const weighing = matrix && weighingOf(modelOfDraft(checkpoint, draft), 'mlx', matrix);
  return planMlxDraft(checkpoint, draft, target, rules, weighing);
}
