// A model from any format under the names and in the layout of transformers, with the files that go beside it.

import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import {
  architectureOfCheckpoint,
  hfModel,
  type Model,
  partialHfModel,
  withDeclaredRoles,
} from '../../checkpoint/model.js';
import { withDtype, withTiedEmbeddings } from '../../checkpoint/side-files.js';
import { checkTowerIsWhole, type Towers, towersOf, towerViewIn, withoutTowers } from '../../checkpoint/towers.js';
import { checkTrainingState } from '../../checkpoint/training-state.js';
import { translate } from '../../checkpoint/translate.js';
import { generates, settleTying, taskHead } from '../../checkpoint/tying.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { metadataString } from '../../containers/gguf/values.js';
import { unlessFault, type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { architectureOfConfig, unknownGgufArchitecture } from '../../models/index.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { textNameIn } from '../../models/shared/vlm.js';
import { literalFile } from '../../plan/plan.js';
import { mlxQuantization } from '../../quant/mlx/read.js';
import type { HfWriting } from '../../quant/shared/scheme.js';
import type { RuleList } from '../../recipes/rules.js';
import { type Draft, kept, type TypedTensor } from '../../tensor/draft.js';
import { viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import { CONFIG_NAME, Config, textConfig } from '../../text/config.js';
import { formatDocument, parseDocument } from '../../text/json-document.js';
import { wordsIn } from '../../text/phrases.js';
import { modelFromGguf, sideFilesFromGguf } from '../gguf/from-gguf.js';
import { joinProjector } from '../gguf/from-projector.js';
import { withoutDenseLayers } from '../gguf/modules-from-gguf.js';
import { asTextModel, removeQuantization, withoutGeneration } from '../mlx/config.js';
import { unchangedDraft } from '../shared/drafts.js';
import type { Guidance, Target } from '../shared/format.js';
import { planSideFiles, type SideFiles } from '../shared/side-files.js';
import { MXFP4_CONFIG, withMxfp4Experts } from './mxfp4-experts.js';

interface HfConfigRequest {
  readonly floatType?: string;
  /** Whether the source's `quantization_config` is still true. */
  readonly keepsQuantization: boolean;
  /** One to write in its place. */
  readonly quantization?: object;
}

function withQuantization(text: string, quantization: object | undefined): string {
  const document = parseDocument(text, CONFIG_NAME);
  removeQuantization(document);
  if (quantization) document.set('quantization_config', quantization);
  return `${formatDocument(document, { indent: 2 })}\n`;
}

/** config.json for the hf dialect, kept true to the new weights and otherwise as written. */
function hfConfig(
  checkpoint: HfCheckpoint,
  { floatType, keepsQuantization, quantization }: HfConfigRequest,
): { text?: string; warnings: readonly Warning[] } {
  const { config, configText, weights } = checkpoint;
  if (!(config instanceof Config) || configText === undefined) return { warnings: [] };
  const architecture = architectureOfConfig(config);
  const settings = textConfig(config);
  // An embedding model or a reward model has no head to tie.
  const isLanguageModel =
    architecture && generates(config) !== false && taskHead(architecture, settings, weights).length === 0;
  const tying = isLanguageModel ? settleTying(architecture, settings, weights) : undefined;
  const isOutdated = mlxQuantization(config) || (checkpoint.quantization && !keepsQuantization);
  const plain = quantization || isOutdated ? withQuantization(configText, quantization) : configText;
  const cast = floatType === undefined ? plain : withDtype(plain, floatType);
  // Left untied without a head, transformers would make up a random one.
  return { text: tying?.headMissing ? withTiedEmbeddings(cast) : cast, warnings: tying?.warnings ?? [] };
}

interface Tensors extends Draft {
  /** Absent for a model without a tensor map. */
  readonly architecture?: Architecture;
  /** `quantization_config`, where some tensors are already a quantized weight's codes and scales. */
  readonly quantization?: object;
  /** Its tensors as the tensor map knows them, by which an importance matrix is applied. */
  model?(): Model | undefined;
}

export interface HfDraft extends Tensors {
  /** Set where the source is transformers' own, so that its header's metadata and its quantized weights can stay. */
  readonly native?: HfCheckpoint;
  /** config.json, the tokenizer and the like, true of the tensors as they will be written. */
  sideFiles(tensors: readonly TypedTensor[], request: HfConfigRequest): Promise<SideFiles>;
}

function noExpertsToSplit(checkpoint: Checkpoint): WeightsmithError {
  const found = `${locationOf(checkpoint)} is not a known architecture with experts.`;
  return new WeightsmithError('usage', `${found} Leave out --split-experts.`);
}

/** What is asked of the tensors. */
interface Request extends Target {
  readonly rules: RuleList | undefined;
  /** Of the scheme that they are to be quantized with. */
  readonly writing: HfWriting | undefined;
}

function splitWarnings(checkpoint: Checkpoint, { matches, architecture }: Model, request: Request): Warning[] {
  const experts = matches.find(({ rule }) => rule.experts)?.rule;
  if (!experts && request.splitExperts) throw noExpertsToSplit(checkpoint);
  const consequence = request.writing?.takesExpertsApart
    ? 'They are written apart, as llm-compressor writes them for servers, and transformers cannot load them so.'
    : 'The split layout needs its own modelling code, with a linear layer for each matrix.';
  const message = `Transformers' own ${architecture.label} has fused experts. ${consequence}`;
  return warningIf(experts?.hf.written.fused, 'split-experts', message);
}

/** A model that comes from another dialect, or whose experts are split. */
function translatedDraft(checkpoint: Checkpoint, model: Model, request: Request): Tensors {
  const splitExperts = request.splitExperts || request.writing?.takesExpertsApart;
  return {
    architecture: model.architecture,
    tensors: translate(model, 'hf', { splitExperts }).map(kept),
    dropped: model.dropped,
    warnings: splitExperts ? splitWarnings(checkpoint, model, request) : [],
    model: () => model,
  };
}

/** A model from another dialect. Unless its weights are to change, experts in MXFP4 stay so. */
function foreignDraft(checkpoint: Checkpoint, model: Model, request: Request): Tensors {
  const tensors = changesWeights(request, request.rules) ? undefined : withMxfp4Experts(model);
  if (!tensors) return translatedDraft(checkpoint, model, request);
  const { architecture, dropped } = model;
  return { architecture, tensors: tensors.map(kept), dropped, warnings: [], quantization: MXFP4_CONFIG };
}

/** Within the dialect, names keep their prefix, and what the tensor map has no place for stays. */
function splitDraft(checkpoint: HfCheckpoint, request: Request): Tensors {
  const model = hfModel(checkpoint);
  const { embedding, prefixes } = model.architecture.text;
  const holdsEmbedding = ([stored, mapped]: readonly [string, string]): boolean =>
    embedding.startsWith(mapped) && checkpoint.weights.has(stored + embedding.slice(mapped.length));
  const [stored, mapped] = prefixes.find(holdsEmbedding) ?? ['', ''];
  const asStored = (name: string): string => (name.startsWith(mapped) ? stored + name.slice(mapped.length) : name);
  const draft = translatedDraft(checkpoint, model, request);
  const renamed = draft.tensors.map((tensor) => ({ ...tensor, name: asStored(tensor.name) }));
  const others = model.dropped.map(({ name }) => kept({ name, view: viewOf(checkpoint.weights.get(name) as Weight) }));
  return { ...draft, tensors: [...renamed, ...others], dropped: [] };
}

async function copiedSideFiles(checkpoint: HfCheckpoint, request: HfConfigRequest): Promise<SideFiles> {
  const config = hfConfig(checkpoint, request);
  const side = await planSideFiles(checkpoint, config.text, request.keepsQuantization && !request.quantization);
  return { files: side.files, warnings: [...config.warnings, ...side.warnings] };
}

/** `kept` completes "its tensors keep". */
function unmappedDraft(checkpoint: Checkpoint, { splitExperts }: Target, kept: string): Tensors {
  if (splitExperts) throw noExpertsToSplit(checkpoint);
  const message = `This architecture has no tensor map, so its tensors keep ${kept}.`;
  return { ...unchangedDraft(checkpoint), warnings: [{ code: 'unknown-architecture', message }] };
}

/** By their names in GGUF, the families that had tensor maps in the releases that followed llama.cpp b9222. */
const FIRST_FAMILIES = wordsIn('llama gpt2 qwen2 qwen3 qwen3moe qwen35 qwen35moe gemma3 gemma-embedding phi3 dbrx');

/** The replay of such a release takes any other for unknown, as the release did. */
function knownArchitecture(checkpoint: Checkpoint, { followsB9222 }: Target): Architecture | undefined {
  const architecture = architectureOfCheckpoint(checkpoint);
  return followsB9222 && !FIRST_FAMILIES.includes(architecture?.gguf ?? '') ? undefined : architecture;
}

/** The tensors as they are stored. A quantizer needs their roles. */
function storedDraft(checkpoint: HfCheckpoint, architecture: Architecture | undefined, { writing }: Request): Tensors {
  const draft = { ...unchangedDraft(checkpoint), architecture, warnings: checkTrainingState(checkpoint) };
  if (!architecture || !writing) return draft;
  const model = (): Model | undefined => unlessFault(() => partialHfModel(checkpoint));
  return { ...draft, tensors: withDeclaredRoles(checkpoint, draft.tensors), model };
}

/** Stacks of matrices, or in DBRX one tall matrix. */
function hasFusedExperts({ model }: Tensors): boolean {
  return model?.()?.matches.some(({ rule, form }) => rule.experts && form.fused) ?? false;
}

function nativeDraft(checkpoint: HfCheckpoint, request: Request): HfDraft {
  const architecture = knownArchitecture(checkpoint, request);
  if (request.splitExperts && !architecture) throw noExpertsToSplit(checkpoint);
  const stored = request.splitExperts ? undefined : storedDraft(checkpoint, architecture, request);
  const isSplit = !stored || (request.writing?.takesExpertsApart && hasFusedExperts(stored));
  const draft = isSplit ? splitDraft(checkpoint, request) : stored;
  return { ...draft, native: checkpoint, sideFiles: (_, wanted) => copiedSideFiles(checkpoint, wanted) };
}

/** A whole multimodal model, under the names that it is published with. */
function draftFromVlm(towers: Towers, target: Request): HfDraft {
  const { layout, weights } = towers;
  checkTowerIsWhole(towers);
  const checkpoint = withoutTowers(towers);
  const draft = foreignDraft(checkpoint, hfModel(checkpoint), target);
  const text = draft.tensors.map((tensor) => ({ ...tensor, name: textNameIn(layout, 'hf', tensor.name) }));
  const tensors = [...weights.map((each) => kept(towerViewIn('hf', towers, each))), ...text];
  const configText = withoutGeneration(checkpoint.configText as string);
  return { ...draft, tensors, sideFiles: (_, request) => copiedSideFiles({ ...checkpoint, configText }, request) };
}

function draftFromMlx(checkpoint: HfCheckpoint, target: Request): HfDraft {
  const towers = target.dropsTowers ? undefined : towersOf(checkpoint);
  if (towers) return draftFromVlm(towers, target);
  const architecture = knownArchitecture(checkpoint, target);
  const draft = architecture
    ? foreignDraft(checkpoint, hfModel(checkpoint), target)
    : unmappedDraft(checkpoint, target, "mlx-lm's names and layout");
  const { configText: written } = checkpoint;
  const configText = architecture && written !== undefined ? asTextModel(written, architecture) : written;
  return { ...draft, sideFiles: (_, request) => copiedSideFiles({ ...checkpoint, configText }, request) };
}

function draftFromGguf(checkpoint: GgufCheckpoint, target: Request, { signal }: Guidance): HfDraft {
  const wasUnknown = target.followsB9222 && !knownArchitecture(checkpoint, target);
  const model = wasUnknown ? undefined : modelFromGguf(checkpoint);
  if (!model) {
    if (checkpoint.projector) {
      throw unknownGgufArchitecture(
        locationOf(checkpoint),
        metadataString(checkpoint.metadata, 'general.architecture'),
      );
    }
    const draft = unmappedDraft(checkpoint, target, 'their GGUF names and layout, and its metadata is left out');
    return { ...draft, sideFiles: async () => ({ files: [], warnings: [] }) };
  }
  const inShards = target.destination.kind === 'file' ? model : withoutDenseLayers(model);
  const text = foreignDraft(checkpoint, inShards, target);
  const joined = checkpoint.projector && joinProjector(checkpoint, model, checkpoint.projector);
  return {
    ...(joined?.withTower(text) ?? text),
    async sideFiles(tensors, { quantization }) {
      const described = joined?.languageModel ?? model;
      const { configText, files, warnings } = await sideFilesFromGguf(checkpoint, described, tensors, signal);
      const config = literalFile(CONFIG_NAME, withQuantization(configText, quantization));
      return { files: [config, ...(joined?.sideFiles(files) ?? files)], warnings };
    },
  };
}

/** Only a plain copy can carry weights that are not decoded. */
export function hfDraft(checkpoint: Checkpoint, target: Target, guidance: Guidance, writing?: HfWriting): HfDraft {
  const { rules } = guidance;
  const request = { ...target, rules, writing };
  if (checkpoint.dialect === 'gguf') return draftFromGguf(checkpoint, request, guidance);
  const isNative = checkpoint.dialect === 'hf';
  const remedy = 'It can be resharded as it is, without --type. To convert it, use the original model.';
  if (!isNative || changesWeights(target, rules)) refuseUndecodable(checkpoint, remedy);
  return isNative ? nativeDraft(checkpoint, request) : draftFromMlx(checkpoint, request);
}

export function changesWeights({ type, splitExperts }: Target, rules: RuleList | undefined): boolean {
  return Boolean(type ?? rules ?? splitExperts);
}
