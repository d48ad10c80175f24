// config.json as mlx-lm reads and writes it, from the source's and from the types that the tensors were given.

import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { withDtype } from '../../checkpoint/side-files.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Architecture, enclosed, textModelOf } from '../../models/shared/architecture.js';
import { departuresFrom, unknownSettingWarnings } from '../../models/shared/assumptions.js';
import { ignoredSlidingWindow } from '../../models/shared/layers.js';
import { mlxLayoutOf, runtimeOf } from '../../models/shared/mlx.js';
import { ropeParameters } from '../../models/shared/rope.js';
import type { VlmLayout } from '../../models/shared/vlm.js';
import { needsAttentionFactor } from '../../models/shared/yarn.js';
import { type MlxScheme, mlxSchemeOf } from '../../quant/mlx/index.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { isMatrixOf, type MatrixKind } from '../../tensor/roles.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import {
  formatDocument,
  type JsonDocument,
  Literal,
  parseDocument,
  pythonFloat,
  sectionOf,
} from '../../text/json-document.js';

const QUANTIZATION_KEYS = ['quantization', 'quantization_config'];
/** mlx-lm looks for these outside `text_config`. */
const OUTER_KEYS = ['model_type', 'vocab_size'];

export function removeQuantization(document: JsonDocument): void {
  for (const key of QUANTIZATION_KEYS) document.delete(key);
  sectionOf(document, 'text_config')?.delete('quantization_config');
}

function isUnset(document: JsonDocument, key: string): boolean {
  const value = document.get(key);
  return value === undefined || (value instanceof Literal && value.text === 'null');
}

function fillIn(document: JsonDocument, key: string, value: unknown): void {
  if (value !== undefined && isUnset(document, key)) document.set(key, value);
}

/** transformers scales some families' RoPE unless it is told otherwise, and mlx-lm does not. */
function spellOutUsualScaling(text: JsonDocument, architecture: Architecture): void {
  const usual = architecture.text.defaults?.rope_parameters;
  if (usual && isUnset(text, 'rope_scaling'))
    fillIn(text, 'rope_parameters', parseDocument(JSON.stringify(usual), CONFIG_NAME));
}

/** mlx-lm reads transformers 4's keys, and would silently take its own defaults in place of `rope_parameters`. */
function spellOutRope(text: JsonDocument, settings: Config): void {
  const parameters = sectionOf(text, 'rope_parameters');
  const rope = sectionOf(parameters, 'full_attention') ?? parameters;
  fillIn(text, 'rope_theta', rope?.get('rope_theta') ?? pythonFloat(ropeParameters(settings).number('rope_theta')));
  fillIn(text, 'partial_rotary_factor', rope?.get('partial_rotary_factor'));
  fillIn(text, 'rope_local_base_freq', sectionOf(parameters, 'sliding_attention')?.get('rope_theta'));
  const type = rope?.get('rope_type') ?? rope?.get('type');
  if (rope && type instanceof Literal && type.text !== '"default"')
    fillIn(text, 'rope_scaling', new Map([...rope, ['type', type]]));
  // Without this key transformers takes the model's own context, and mlx-lm a fixed one.
  const scaling = sectionOf(text, 'rope_scaling');
  const scaled = ropeParameters(settings);
  if (scaling && ['yarn', 'llama3'].includes(scaled.text('rope_type')))
    fillIn(scaling, 'original_max_position_embeddings', scaled.size('original_max_position_embeddings'));
}

/** The reverse, for a model whose `rope_theta` and `rope_scaling` mlx-lm passes over. */
function gatherRope(text: JsonDocument, settings: Config): void {
  const parameters = new Map(sectionOf(text, 'rope_scaling') ?? sectionOf(text, 'rope_parameters'));
  const rope = ropeParameters(settings);
  fillIn(parameters, 'rope_type', rope.text('rope_type'));
  fillIn(parameters, 'rope_theta', pythonFloat(rope.number('rope_theta')));
  fillIn(parameters, 'partial_rotary_factor', pythonFloat(settings.number('partial_rotary_factor', 1)));
  text.set('rope_parameters', parameters);
}

function refuseUnloadable(architecture: Architecture, settings: Config): void {
  const { mlx, label } = architecture;
  const [departure] = departuresFrom(mlx?.needs ?? {}, settings);
  if (!departure) return;
  const found = `${settings.location} has ${departure.found}`;
  throw new WeightsmithError(
    'unsupported',
    `${found}, but ${runtimeOf(architecture)} loads ${label} only with ${departure.assumed}.`,
  );
}

/** What a wrapper says that is true of its language model too. */
const SHARED_WITH_WRAPPER =
  /^(bos|eos|pad)_token_id$|dtype$|^quantization|^tie_word_embeddings$|^transformers_version$/;

/** Leaves the language model alone, where it is in one of its family's `wrappers`. Says whether it was. */
function unwrap(document: JsonDocument, architecture: Architecture): boolean {
  const text = sectionOf(document, 'text_config');
  if (!text || !architecture.wrappers) return false;
  for (const key of [...document.keys()].filter((each) => !SHARED_WITH_WRAPPER.test(each))) document.delete(key);
  for (const [key, value] of text) {
    if (!isUnset(text, key) || !document.has(key)) document.set(key, value);
  }
  for (const [key, value] of Object.entries(textModelOf(architecture))) fillIn(document, key, value);
  return true;
}

/** Spells out the language model's settings as MLX's libraries read them. `settings` has the defaults filled in. */
function spellOutText(document: JsonDocument, architecture: Architecture, settings: Config): JsonDocument {
  const mlx = mlxLayoutOf(architecture);
  const text = sectionOf(document, 'text_config') ?? document;
  spellOutUsualScaling(text, architecture);
  if (mlx.rope === undefined) spellOutRope(text, settings);
  if (mlx.rope === 'parameters') gatherRope(text, settings);
  for (const { config: key } of architecture.text.settings) fillIn(text, key, settings.get(key));
  for (const [key, value] of Object.entries(mlx.config?.(settings) ?? {}))
    (OUTER_KEYS.includes(key) ? document : text).set(key, value);
  return text;
}

/** Rewrites a transformers config so that mlx-lm builds the same model from it. */
function adaptForMlx(document: JsonDocument, { architecture, config }: Model): void {
  unwrap(document, architecture);
  for (const key of ['_name_or_path', 'vision_config']) document.delete(key);
  const text = spellOutText(document, architecture, config);
  if (architecture.mlx?.needsTextConfig && text === document) document.set('text_config', new Map(document));
}

type Setter = (section: JsonDocument, key: string, value: unknown) => void;

/** Takes values into the sections that they name. A flat config is its own `text_config`. */
function mergeInto(document: JsonDocument, values: JsonObject, set: Setter): void {
  for (const [key, value] of Object.entries(values)) {
    if (!isJsonObject(value)) set(document, key, value);
    else if (key === 'text_config') mergeInto(sectionOf(document, key) ?? document, value, set);
    else {
      fillIn(document, key, new Map());
      mergeInto(sectionOf(document, key) ?? new Map(), value, set);
    }
  }
}

/** A value that is there already keeps its spelling. */
function overwrite(section: JsonDocument, key: string, value: unknown): void {
  const old = section.get(key);
  const isSame = old instanceof Literal && Number(old.text) === value;
  if (value !== undefined && !isSame) section.set(key, value);
}

/** mlx-vlm casts all towers to one type, and says so under transformers 5's key and wherever a section has one. */
function stateDtype(document: JsonDocument, text: JsonDocument): void {
  if (!isUnset(document, 'torch_dtype')) fillIn(document, 'dtype', document.get('torch_dtype'));
  if (!isUnset(text, 'dtype')) fillIn(document, 'dtype', text.get('dtype'));
  if (isUnset(document, 'dtype')) return;
  for (const name of ['text_config', 'vision_config', 'audio_config']) {
    const section = sectionOf(document, name);
    for (const key of ['dtype', 'torch_dtype']) if (section?.has(key)) section.set(key, document.get('dtype'));
  }
}

/** Rewrites a config so that mlx-vlm builds the same model. Its own convert only copies one, whatever keys it has. */
function adaptForVlm(document: JsonDocument, { architecture, config }: Model, vlm: VlmLayout): void {
  const text = spellOutText(document, architecture, config);
  fillIn(text, 'model_type', textModelOf(architecture).model_type);
  fillIn(text, 'vocab_size', config.size('vocab_size'));
  mergeInto(document, vlm.defaults ?? {}, fillIn);
  mergeInto(document, vlm.config?.(config) ?? {}, overwrite);
  if (vlm.isFlat) {
    for (const [key, value] of text) {
      const isOwn = ['model_type', 'architectures'].includes(key) || /_token_id$|dtype$/.test(key);
      if (!isOwn && !isUnset(text, key)) document.set(key, value);
    }
  }
  stateDtype(document, text);
  for (const key of ['_name_or_path', 'torch_dtype']) document.delete(key);
}

/** mlx-lm keeps a multimodal model's type for its language model. Without vision weights, transformers needs the latter's own. */
export function asTextModel(configText: string, architecture: Architecture): string {
  if (architecture.enclosingConfig) {
    const values = Object.fromEntries(parseDocument(configText, CONFIG_NAME));
    return `${formatDocument(enclosed(architecture, values), { indent: 2 })}\n`;
  }
  const named = textModelOf(architecture);
  const hasTextType = String(named.model_type).endsWith('_text');
  if (!hasTextType && !architecture.wrappers) return configText;
  const document = parseDocument(configText, CONFIG_NAME);
  if (unwrap(document, architecture)) return `${formatDocument(document, { indent: 2 })}\n`;
  if (!hasTextType) return configText;
  const text = sectionOf(document, 'text_config') ?? new Map();
  for (const [key, value] of text) {
    if (!isUnset(text, key) || !document.has(key)) document.set(key, value);
  }
  for (const key of ['text_config', 'vision_config']) document.delete(key);
  for (const [key, value] of Object.entries(named)) document.set(key, value);
  return `${formatDocument(document, { indent: 2 })}\n`;
}

const GENERATION_KEYS = ['generation_config', 'temperature', 'top_p', 'top_k', 'do_sample'];

/** mlx-vlm's convert repeats generation_config.json in config.json, where transformers does not take it. */
export function withoutGeneration(configText: string): string {
  const document = parseDocument(configText, CONFIG_NAME);
  if (document.has('generation_config')) for (const key of GENERATION_KEYS) document.delete(key);
  return `${formatDocument(document, { indent: 2 })}\n`;
}

/** Warns of what mlx-lm would load from this config, and then not apply. */
export function ignoredByMlx(configText: string, architecture: Architecture): Warning[] {
  const { mlx, label } = architecture;
  const document = parseDocument(configText, CONFIG_NAME);
  const text = sectionOf(document, 'text_config') ?? document;
  const rope = sectionOf(text, 'rope_scaling') ?? sectionOf(text, 'rope_parameters') ?? new Map();
  const scaling = new Config(JSON.parse(formatDocument(rope, { indent: 0 })), CONFIG_NAME);
  const ignored = [
    ...(mlx?.ignores ?? []).filter((key) => !isUnset(text, key)),
    ...(needsAttentionFactor(scaling) ? ['attention_factor'] : []),
    ...(scaling.get('truncate') === false ? ['truncate'] : []),
  ];
  return ignored.map((key) => ({
    code: 'setting-ignored',
    message: `${CONFIG_NAME} sets ${key}, which ${runtimeOf(architecture)}'s ${label} does not apply, so its results will differ.`,
  }));
}

/** Warns of the settings that mlx-lm has built in otherwise, and of those that the family does not declare. */
export function mlxSettingWarnings(architecture: Architecture, settings: Config): Warning[] {
  const { label, text } = architecture;
  const mlx = mlxLayoutOf(architecture);
  const runtime = runtimeOf(architecture);
  const departures = departuresFrom({ ...text.assumes, ...mlx.assumes }, settings)
    .filter(({ key }) => !mlx.follows?.includes(key))
    .map(({ found, assumed }) => ({
      code: 'setting-ignored',
      message: `${CONFIG_NAME} has ${found}, but ${runtime} always runs this ${label} model with ${assumed}, so its results will differ.`,
    }));
  const { warnings: window = [] } = ignoredSlidingWindow(mlx.lostWindow?.(settings), runtime);
  return [...departures, ...window, ...unknownSettingWarnings(architecture, settings, runtime)];
}

export interface MlxConfigRequest {
  /** Absent for an MLX source whose tensors were not matched to a tensor map. */
  readonly draft?: { readonly model: Model; readonly hasHead: boolean; readonly vlm?: VlmLayout };
  readonly tensors: readonly TypedTensor[];
  /** The scheme to state once. Modules on any other are listed. */
  readonly scheme?: MlxScheme;
  readonly floatType?: string;
  /** The roles that are listed whatever their scheme, as mlx-lm lists its routers. */
  readonly listed?: readonly MatrixKind[];
}

/** What `quantization` says of these tensors. Undefined if none is quantized. */
function quantizationOf({ tensors, scheme: usual, listed }: MlxConfigRequest): object | undefined {
  const modules = tensors.flatMap((tensor) => {
    const scheme = mlxSchemeOf(tensor.dtype);
    return scheme ? [{ tensor, scheme }] : [];
  });
  if (!modules[0]) return undefined;
  const base: MlxScheme = usual ?? modules[0].scheme;
  const isUsual = ({ bits, group, mode }: MlxScheme): boolean =>
    bits === base.bits && group === base.group && mode === base.mode;
  const entryOf = ({ bits, group, mode }: MlxScheme): object => ({ group_size: group, bits, ...(mode && { mode }) });
  const own = modules
    .filter(({ tensor, scheme }) => !isUsual(scheme) || isMatrixOf(listed, tensor))
    .map(({ tensor, scheme }) => [tensor.name.replace(/\.weight$/, ''), entryOf(scheme)]);
  return { ...entryOf(base), mode: base.mode ?? 'affine', ...Object.fromEntries(own) };
}

/** config.json made true of these tensors. */
export function mlxConfig(
  { config, configText }: Pick<HfCheckpoint, 'config' | 'configText'>,
  request: MlxConfigRequest,
): string | undefined {
  const { draft, floatType } = request;
  if (config instanceof Error) throw config;
  if (configText === undefined) return undefined;
  const cast = floatType === undefined ? configText : withDtype(configText, floatType);
  const document = parseDocument(cast, config?.location ?? CONFIG_NAME);
  if (draft) {
    refuseUnloadable(draft.model.architecture, draft.model.config);
    if (draft.vlm) adaptForVlm(document, draft.model, draft.vlm);
    else adaptForMlx(document, draft.model);
    for (const section of [document, sectionOf(document, 'text_config')])
      section?.set('tie_word_embeddings', !draft.hasHead);
  }
  removeQuantization(document);
  const quantization = quantizationOf(request);
  if (quantization) for (const key of QUANTIZATION_KEYS) document.set(key, quantization);
  return formatDocument(document, { indent: 4, sortDepth: 1 });
}
