// Compares what two models compute and how they generate, by their settings and by the other files that a loader reads.
// Settings are taken under their GGUF keys wherever a tensor map gives them. A key counts unless it is known not to.

import { createHash } from 'node:crypto';
import { generates } from '../../checkpoint/tying.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { jsonValue, metadataString } from '../../containers/gguf/values.js';
import { orFault, WeightsmithError } from '../../errors.js';
import { GENERATION_CONFIG_NAME, SUPPRESS_KEY } from '../../formats/gguf/generation.js';
import {
  anyMatters,
  differencesOf,
  type FlatSettings,
  flatSettings,
  type GgufForm,
  isSame,
  parsedOrText,
  readSideJson,
  type SettingDifference,
  sharedDifferences,
} from '../../formats/shared/examine.js';
import { readRange, readWhole, type Source } from '../../io/source.js';
import { RANK_POOLING } from '../../models/shared/encoder.js';
import { APPENDED_MTP_KEY, MTP_CONFIG_KEY, MTP_GGUF_KEY } from '../../models/shared/settings.js';
import type { WarningLog } from '../../run/job.js';
import { type Config, isHarmlessKey, textConfig } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { listSome } from '../../text/phrases.js';
import { TEMPLATE_FOLDER } from '../../tokenizers/files.js';
import { tokenIdsOf } from '../../tokenizers/special-tokens.js';
import { areBothGguf, type Compared, configOf, haveOneWriter, isGguf, isThroughGguf } from './pairing.js';

/** These describe the model or the file, or are compared with the tokenizer or the sampling defaults. */
const OTHER_NAMESPACES = /^(general|tokenizer|split|quantize)\./;
/** llama.cpp works these out, or the tensors' shapes or other keys show them. */
const IMPLIED_KEYS =
  /^(vocab_size|classifier\.output_labels|normalize_embeddings|full_attention_interval|(expert_(shared_)?)?feed_forward_length|attention\.(head_count_kv|key_length|value_length|recurrent_layers)|rope\.(dimension_count|scaling\.(finetuned|original_context_length)))$/;
/** What llama.cpp takes for a key that is absent. */
const GGUF_DEFAULTS: JsonObject = {
  'attention.causal': true,
  'attention.clamp_kqv': 0,
  'attention.sliding_window': 0,
  'attention.sliding_window_pattern': 6,
  expert_count: 0,
  expert_group_count: 1,
  expert_group_used_count: 1,
  expert_used_count: 0,
  final_logit_softcapping: 0,
  pooling_type: 0,
  'rope.freq_base': 10_000,
  'rope.freq_base_swa': 10_000,
  'rope.scaling.attn_factor': 1,
  'rope.scaling.factor': 1,
  'rope.scaling.type': 'none',
  'rope.scaling.yarn_beta_fast': 32,
  'rope.scaling.yarn_beta_slow': 1,
};

const mayLackGgufKey = (key: string, value: unknown): boolean =>
  // A head shows that the model ranks, and llama.cpp's converter leaves that to a flag.
  IMPLIED_KEYS.test(key) || isSame(GGUF_DEFAULTS[key], value) || (key === 'pooling_type' && value === RANK_POOLING);

/** The lists with an entry for each block. */
const BY_BLOCK = /(recurrent_layers|compress_ratios|head_count(_kv)?|feed_forward_length|_pattern|_clamp_\w+)$/;

function flatForm(form: GgufForm | undefined): FlatSettings | undefined {
  if (!form) return undefined;
  const { metadata, unstated } = form;
  const architecture = metadataString(metadata, 'general.architecture');
  const prefix = `${architecture}.`;
  const settings: FlatSettings = new Map();
  for (const [key, value] of metadata) {
    if (key.startsWith(prefix)) settings.set(key.slice(prefix.length), jsonValue(value));
    else if (!OTHER_NAMESPACES.test(key)) settings.set(key, jsonValue(value));
  }
  // Layers for multi-token prediction may be left out.
  const mtpLayers = settings.get(MTP_GGUF_KEY);
  if (typeof mtpLayers === 'number') {
    const blocks = Number(settings.get('block_count'));
    settings.set('block_count', blocks - mtpLayers);
    for (const [key, value] of settings) {
      const isByBlock = Array.isArray(value) && value.length === blocks && BY_BLOCK.test(key);
      if (isByBlock) settings.set(key, value.slice(0, blocks - mtpLayers));
    }
  }
  settings.delete(MTP_GGUF_KEY);
  // mlx-lm needs some models to have a scaling that does nothing.
  if (settings.get('rope.scaling.factor') === 1) settings.delete('rope.scaling.type');
  // llama.cpp then passes over the interval, which its converter may state wrongly.
  if (settings.has('attention.recurrent_layers')) settings.delete('full_attention_interval');
  return new Map([...settings.set('architecture', architecture), ...unstated]);
}

/** Compared with the weights, or with the stop tokens. */
const COMPARED_ELSEWHERE = /^(quantization(_config)?|(bos|eos|pad)_token_id)$/;
/** With a tensor map, what these stand for is compared, and converters respell them. */
const RESPELLED = [
  'architectures',
  'auto_map',
  'max_window_layers',
  'model_type',
  'n_ctx',
  'sliding_window',
  'sliding_window_pattern',
  'text_config',
  'tie_word_embeddings',
  'vocab_size',
  MTP_CONFIG_KEY,
  APPENDED_MTP_KEY,
];

const isPassedOver = (key: string): boolean => isHarmlessKey(key) || COMPARED_ELSEWHERE.test(key);

/** RoPE's keys are given as transformers 4 has them. */
function asWritten(config: Config, skips: (key: string) => boolean): FlatSettings {
  const entries = [...flatSettings(config.values, '', skips)].map(([key, value]): [string, unknown] => [
    key
      .replace(/rope_(parameters|scaling)\.(rope_theta|partial_rotary_factor)$/, '$2')
      .replace(/rope_parameters\./, 'rope_scaling.')
      .replace(/rope_scaling\.rope_type$/, 'rope_scaling.type'),
    value,
  ]);
  return new Map(entries.filter(([key, value]) => !(key.endsWith('rope_scaling.type') && value === 'default')));
}

/** Adds what a side would store if it were a GGUF, unless another step compares that. */
function addImplied(form: FlatSettings, side: Compared, other: Compared): void {
  // A GGUF's own constants are compared as weights, and with none between them side files tell the pooling.
  const stored = isGguf(other) ? other.checkpoint.weights : undefined;
  for (const { name, values } of side.constants()) if (!stored?.has(name)) form.set(name, values);
  if (isThroughGguf(side, other)) for (const [key, value] of side.sideFiles?.pooling ?? []) form.set(key, value);
}

function warnOfLoneKeys(differences: readonly SettingDifference[], reason: string, warnings: WarningLog): void {
  const keys = differences.filter(({ matters }) => !matters).map(({ key }) => key);
  if (keys.length === 0) return;
  const message = `Only one side sets ${listSome(keys, 20)}, which is not compared, since ${reason}.`;
  warnings.add([{ code: 'not-compared', message }]);
}

function beyondGgufForm(a: Compared, b: Compared, isAlike: boolean, warnings: WarningLog): SettingDifference[] {
  const unknown = differencesOf(a.unknownSettings(), b.unknownSettings(), () => isThroughGguf(a, b));
  warnOfLoneKeys(unknown, 'its effect is not known and a GGUF has no place for it', warnings);
  if (isThroughGguf(a, b) || !a.model || !b.model) return unknown;
  const found = [...unknown, ...differencesOf(a.loadingSettings(), b.loadingSettings())];
  if (!isAlike || anyMatters(found)) return found;
  // Values that a GGUF does not tell apart, such as two kinds of GELU, and those of a vision encoder.
  function stated(side: Compared): FlatSettings {
    const config = textConfig(configOf(side) as Config);
    const settings = asWritten(config, (key) => isPassedOver(key) || RESPELLED.includes(key));
    return settings.set('predicts tokens', generates(config));
  }
  return [...found, ...sharedDifferences(stated(a), stated(b))];
}

/** Another version of transformers spells out defaults, which only a tensor map knows. */
function withoutTensorMap(a: Compared, b: Compared, warnings: WarningLog): SettingDifference[] | null {
  const [writtenA, writtenB] = [a, b].map(configOf).map((config) => config && asWritten(config, isPassedOver));
  if (!writtenA || !writtenB) return null;
  const mayLack = (key: string): boolean => !haveOneWriter(a, b) && !key.includes('rope_scaling.');
  const differences = differencesOf(writtenA, writtenB, mayLack);
  warnOfLoneKeys(differences, 'two versions of transformers saved them and the default is not known', warnings);
  return differences;
}

/** Where a side is decoded by its settings, and all of those are known, its values show what they mean. */
function quantizationDifferences(a: Compared, b: Compared): SettingDifference[] {
  const [inA, inB] = [a, b].map((side) => {
    const { checkpoint } = side;
    const written = configOf(side);
    const sign = quantizationSign(checkpoint);
    const section = written?.get('quantization') ?? written?.get('quantization_config');
    const settings = flatSettings({ quantization_config: section, undecoded: sign }, '', (key) => key === 'meta');
    const hasUnknownKey = checkpoint.warnings.some(({ code }) => code === 'unknown-quantization-key');
    return { settings, sign, hasUnknownKey };
  });
  if (!inA || !inB) return [];
  const areBothQuantized = inA.settings.size > 0 && inB.settings.size > 0;
  const haveOneDialect = a.checkpoint.dialect === b.checkpoint.dialect;
  const isUnclear = (inA.hasUnknownKey || inB.hasUnknownKey) && areBothQuantized && haveOneDialect;
  return inA.sign || inB.sign || isUnclear ? differencesOf(inA.settings, inB.settings) : [];
}

/** Null if the two have no settings in a common form. */
function compareSettings(a: Compared, b: Compared, warnings: WarningLog): SettingDifference[] | null {
  const [formA, formB] = [a, b].map((side) => orFault(() => flatForm(side.settings(isThroughGguf(a, b)))));
  if (formA instanceof Map && formB instanceof Map) {
    addImplied(formA, a, b);
    addImplied(formB, b, a);
    const inForm = differencesOf(formA, formB, mayLackGgufKey);
    return [...inForm, ...beyondGgufForm(a, b, !anyMatters(inForm), warnings), ...quantizationDifferences(a, b)];
  }
  const written = withoutTensorMap(a, b, warnings);
  if (written) return [...written, ...quantizationDifferences(a, b)];
  const fault = [formA, formB].find((form) => form instanceof WeightsmithError);
  if (fault) warnings.add([{ code: 'not-compared', message: `The settings are not compared. ${fault.message}` }]);
  return null;
}

/** Without these the model's output changes, so neither side may lack one. So it is with a subfolder's files. */
const NEEDED_FILE = /^(modules|sentence_bert_config|config_sentence_transformers|hadamard_packing)\.json$|\//;
/** sentence-transformers' files. Through a GGUF, they are compared as the keys and tensors that they become. */
const MODULE_FILE = /^(modules|sentence_bert_config|config_sentence_transformers)\.json$|^\d+_\w+\//;
/** These go with a component that may be left out, such as a vision encoder, or stand in for tokenizer.json. */
const OPTIONAL_FILE = /processor_config\.json$|\.(py|tiktoken)$|^(vocab\.txt|spiece\.model)$/;
const DESCRIPTIVE_FILE = /\.md$/i;
const HASHED_AT_ONCE = 2 ** 22;
const LARGEST_CONFIG_BYTES = 2 ** 16;

async function digestOf(source: Source): Promise<string> {
  const hash = createHash('sha256');
  for (let offset = 0; offset < source.size; offset += HASHED_AT_ONCE) {
    hash.update(await readRange(source, offset, Math.min(HASHED_AT_ONCE, source.size - offset)));
  }
  return `SHA-256 ${hash.digest('hex').slice(0, 16)}`;
}

/** A config by its keys, code and lists as they read, and anything else by its hash. */
async function contentsOf(source: Source): Promise<FlatSettings> {
  const { name, size } = source;
  const isText = name.endsWith('.py') || (name.endsWith('.json') && size <= LARGEST_CONFIG_BYTES);
  const value = isText ? parsedOrText(decodeText(await readWhole(source))) : await digestOf(source);
  return isJsonObject(value) ? flatSettings(value, `${name}: `, isHarmlessKey) : new Map([[name, value]]);
}

function loadedFiles(sources: readonly Source[]): Map<string, Source> {
  const counts = (name: string): boolean =>
    (NEEDED_FILE.test(name) || OPTIONAL_FILE.test(name)) &&
    !DESCRIPTIVE_FILE.test(name) &&
    !name.startsWith(TEMPLATE_FOLDER);
  return new Map(sources.filter(({ name }) => counts(name)).map((source) => [source.name, source]));
}

/** Pooling and further modules, processors and code. */
async function compareSideFiles(a: Compared, b: Compared): Promise<SettingDifference[]> {
  if (!a.sideFiles || !b.sideFiles) return [];
  const [filesA, filesB] = [loadedFiles(await a.sideFiles.open()), loadedFiles(await b.sideFiles.open())];
  const differences: SettingDifference[] = [];
  for (const name of new Set([...filesA.keys(), ...filesB.keys()])) {
    if (isThroughGguf(a, b) && MODULE_FILE.test(name)) continue;
    const [inA, inB] = [filesA.get(name), filesB.get(name)];
    if (inA && inB) {
      // Another version spells out other defaults.
      const mayLack = (_: string, value: unknown): boolean => value === false || !haveOneWriter(a, b);
      differences.push(...differencesOf(await contentsOf(inA), await contentsOf(inB), mayLack));
    } else if (NEEDED_FILE.test(name)) {
      differences.push({ key: name, a: inA ? 'present' : null, b: inB ? 'present' : null, matters: true });
    }
  }
  return differences;
}

const SAMPLING = 'general.sampling.';
/** What transformers takes for a sampler that is not set. llama.cpp has other defaults. */
const SAMPLER_DEFAULTS: JsonObject = { temp: 1, top_k: 50, top_p: 1, min_p: 0, penalty_repeat: 1 };
/** These count in transformers, and are the caller's to choose in llama.cpp. Each has its default. */
const SEARCH_DEFAULTS: JsonObject = {
  decoder_start_token_id: undefined,
  diversity_penalty: 0,
  do_sample: false,
  early_stopping: false,
  length_penalty: 1,
  max_length: 20,
  max_new_tokens: undefined,
  max_time: undefined,
  num_beam_groups: 1,
  num_return_sequences: 1,
};

function samplersIn({ metadata, unstated }: GgufForm): FlatSettings {
  const entries = [...metadata].filter(([key]) => key.startsWith(SAMPLING) || key === SUPPRESS_KEY);
  const settings: FlatSettings = new Map(entries.map(([key, value]) => [key, jsonValue(value)]));
  // Any number below one turns it off.
  if (Number(settings.get(`${SAMPLING}top_k`)) < 0) settings.set(`${SAMPLING}top_k`, 0);
  return new Map([...settings, ...unstated]);
}

function samplingDifferences(a: Compared, b: Compared): SettingDifference[] {
  const [inA, inB] = [samplersIn(a.sampling), samplersIn(b.sampling)];

  // A folder says that it is greedy by having no sampler at all.
  const isGreedy = [inA, inB].some((settings) => Number(settings.get(`${SAMPLING}temp`)) <= 0);
  return differencesOf(inA, inB, (key, value) => {
    const name = key.slice(SAMPLING.length);
    const isIdle = isGreedy && isThroughGguf(a, b) && /^(temp|top_[kp]|min_p)$/.test(name);
    return !areBothGguf(a, b) && (isIdle || isSame(SAMPLER_DEFAULTS[name], value));
  });
}

function stopsIn(value: unknown): number[] | undefined {
  const ids = [...new Set(tokenIdsOf(value))].sort((x, y) => x - y);
  return ids.length > 0 ? ids : undefined;
}

/** Transformers follows generation_config.json, and other runtimes config.json, so both count. */
async function folderSettings(side: Compared): Promise<{ inConfig: FlatSettings; inForce: FlatSettings }> {
  const written = configOf(side);
  // A multimodal model's own ids overrule its language part's.
  const config = {
    ...(written && textConfig(written).values),
    ...Object.fromEntries(flatSettings(written?.values ?? {})),
  };
  const own = (await readSideJson(side.checkpoint.folder, GENERATION_CONFIG_NAME)) ?? config;
  const search = Object.keys(SEARCH_DEFAULTS).filter((key) => own[key] !== SEARCH_DEFAULTS[key]);
  const inForce = {
    eos_token_id: stopsIn(own.eos_token_id ?? config.eos_token_id),
    bos_token_id: own.bos_token_id,
    ...Object.fromEntries(search.map((key) => [key, own[key]])),
  };
  return {
    inConfig: flatSettings({ eos_token_id: stopsIn(config.eos_token_id), bos_token_id: config.bos_token_id }),
    inForce: flatSettings(inForce, 'generation.'),
  };
}

/** Through a GGUF, stop tokens are compared with the tokenizer. */
async function compareGeneration(a: Compared, b: Compared): Promise<SettingDifference[]> {
  const sampling = samplingDifferences(a, b);
  if (isThroughGguf(a, b)) return sampling;
  const [inA, inB] = [await folderSettings(a), await folderSettings(b)];
  // Transformers fills in its class's token ids as it saves.
  const mayLack = (key: string): boolean =>
    key.endsWith('bos_token_id') || (key.endsWith('eos_token_id') && !haveOneWriter(a, b));
  const inConfig = differencesOf(inA.inConfig, inB.inConfig, mayLack);
  const isRepeated = ({ key }: SettingDifference): boolean =>
    inConfig.some((each) => each.matters && key === `generation.${each.key}`);
  const inForce = differencesOf(inA.inForce, inB.inForce, mayLack).filter((each) => !isRepeated(each));
  return [...inConfig, ...inForce, ...sampling];
}

export async function compareConfigs(a: Compared, b: Compared, log: WarningLog): Promise<SettingDifference[] | null> {
  const settings = compareSettings(a, b, log);
  return settings && [...settings, ...(await compareGeneration(a, b)), ...(await compareSideFiles(a, b))];
}
