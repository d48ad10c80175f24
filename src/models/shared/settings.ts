// Carries a family's settings from config.json to GGUF metadata and back.

import {
  arrayValue,
  type GgufMetadata,
  type GgufValue,
  metadataNumber,
  metadataString,
  type PlainValue,
  plainValue,
  scalarValue,
} from '../../containers/gguf/values.js';
import type { Warning } from '../../errors.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import { counted, listSome, shortestFloat32 } from '../../text/phrases.js';
import {
  type Architecture,
  type MetadataEntry,
  type Setting,
  type SettingType,
  type SettingValue,
  type ShapeFinder,
  type StoredModel,
  type TextModel,
  textModelOf,
} from './architecture.js';

interface TypeFacts {
  /** Reads a key of a config, and checks it. */
  fromConfig(config: Config, key: string): SettingValue;
  /** The same for one layer's value. A count may be zero there, for a layer without such a module. */
  readonly isLayerValue: (value: unknown) => boolean;
  readonly plural: string;
  /** Undefined if the metadata has no value of this type. */
  fromMetadata(metadata: GgufMetadata, key: string): unknown;
  /** How config.json spells a value, where that is not plain JSON. */
  spelled?(value: unknown): unknown;
}

const isNumber = (value: unknown): boolean => typeof value === 'number' && Number.isFinite(value) && value >= 0;

function metadataValue(metadata: GgufMetadata, key: string): unknown {
  const value = metadata.get(key);
  return value && settingOf(value);
}

const TYPES: Readonly<Record<SettingType, TypeFacts>> = {
  uint32: {
    fromConfig: (config, key) => config.size(key),
    isLayerValue: (value) => isNumber(value) && Number.isInteger(value) && Number(value) < 2 ** 32,
    plural: 'whole numbers',
    fromMetadata: metadataNumber,
  },
  float32: {
    fromConfig: (config, key) => config.number(key),
    isLayerValue: isNumber,
    plural: 'finite numbers',
    fromMetadata: metadataNumber,
    // transformers refuses a float that has lost its decimal point.
    spelled: (value) => pythonFloat(shortestFloat32(Number(value))),
  },
  bool: {
    fromConfig: (config, key) => config.flag(key, false),
    isLayerValue: (value) => typeof value === 'boolean',
    plural: 'flags',
    fromMetadata: metadataValue,
  },
  string: {
    fromConfig: (config, key) => config.text(key),
    isLayerValue: (value) => typeof value === 'string',
    plural: 'texts',
    fromMetadata: metadataString,
  },
};

function settingValue({ settings }: TextModel, setting: Setting, declared: Config): SettingValue {
  if (setting.resolve) return setting.resolve(declared);
  const { config: key, type, perLayer } = setting;
  const value = declared.get(key) ?? setting.default?.(declared);
  const config = declared.with({ [key]: value });
  if (!perLayer || !Array.isArray(value)) return TYPES[type].fromConfig(config, key);
  const layers = config.size(settings.find(({ gguf }) => gguf === 'block_count')?.config ?? 'num_hidden_layers');
  if (value.length === layers && value.every(TYPES[type].isLayerValue)) return value;
  throw config.fault(key, `a list of ${layers} ${TYPES[type].plural}, one for each layer`);
}

/** Checks each of an architecture's settings, and fills in those that the config leaves to their defaults. */
export function completeSettings({ text }: Architecture, config: Config): Config {
  const defaults = Object.entries(text.defaults ?? {}).filter(([key]) => !config.has(key));
  let complete = config.with(Object.fromEntries(defaults));
  for (const setting of text.settings) {
    if (setting.optional && !complete.has(setting.config)) continue;
    complete = complete.with({ [setting.config]: settingValue(text, setting, complete) });
  }
  return complete;
}

// Multi-token prediction (MTP) layers draft tokens ahead. GGUF numbers them as further blocks after the model's own.

export const MTP_CONFIG_KEY = 'mtp_num_hidden_layers';
export const APPENDED_MTP_KEY = 'num_nextn_predict_layers';
export const MTP_GGUF_KEY = 'nextn_predict_layers';

function mtpKey({ mtp }: Architecture): string {
  return mtp?.key ?? (mtp?.appended ? APPENDED_MTP_KEY : MTP_CONFIG_KEY);
}

/** Of those that a GGUF holds. */
function mtpLayerCount(architecture: Architecture, config: Config): number {
  const { mtp } = architecture;
  return mtp && mtp.appended !== 'dropped' ? config.number(mtpKey(architecture), 0) : 0;
}

/** What is stored wins: transformers does not save these layers, so a fine-tune often declares one that it lacks. */
export function settleMtpLayers(
  architecture: Architecture,
  config: Config,
  names: Iterable<string>,
): { config: Config; warnings: Warning[] } {
  const pattern = architecture.mtp?.layers;
  if (!pattern) return { config, warnings: [] };
  const layers = new Set([...names].flatMap((name) => pattern.exec(name)?.[1] ?? []));
  const declared = mtpLayerCount(architecture, config);
  const settled = config.with({ [mtpKey(architecture)]: layers.size });
  if (architecture.mtp?.appended === 'dropped') return { config: settled, warnings: [] };
  if (declared === layers.size) return { config, warnings: [] };
  const found = `${CONFIG_NAME} declares ${counted(declared, 'multi-token prediction layer')} (${mtpKey(architecture)})`;
  return {
    config: settled,
    warnings: [{ code: 'mtp-layers', message: `${found}, but the tensors hold ${layers.size}. The tensors count.` }],
  };
}

// To GGUF.

function ggufValue(type: MetadataEntry[1], value: SettingValue): GgufValue {
  return typeof value === 'object' ? arrayValue(type, value) : scalarValue(type, value);
}

/** `config` has been through `completeSettings`. */
export function settingsToMetadata(
  architecture: Architecture,
  config: Config,
  extras: readonly MetadataEntry[],
): GgufMetadata {
  const entries = architecture.text.settings
    .filter((setting) => config.has(setting.config))
    .map(({ config: key, gguf, type }): MetadataEntry => [gguf, type, config.get(key) as SettingValue]);
  const mtpLayers = mtpLayerCount(architecture, config);
  if (mtpLayers > 0) {
    entries.push(['block_count', 'uint32', config.size('num_hidden_layers') + mtpLayers]);
    entries.push([MTP_GGUF_KEY, 'uint32', mtpLayers]);
  }
  const metadata = new Map<string, GgufValue>();
  for (const [key, type, value] of [...entries, ...extras]) {
    metadata.set(`${architecture.gguf}.${key}`, ggufValue(type, value));
  }
  return metadata;
}

const TEMPLATE_PREFIX = 'tokenizer.chat_template.';

/** A tokenizer's metadata, with the keys that the model adds to it. */
export function withTokenizerKeys({ text }: Architecture, config: Config, tokenizer: GgufMetadata): GgufMetadata {
  const added = (text.tokenizerKeys?.(config) ?? []).filter(([key]) => !tokenizer.has(key));
  const metadata = new Map(tokenizer);
  for (const [key, type, value] of added) metadata.set(key, ggufValue(type, value));
  if (!added.some(([key]) => key.startsWith(TEMPLATE_PREFIX))) return metadata;
  const templates = [...metadata.keys()].filter((key) => key.startsWith(TEMPLATE_PREFIX));
  const names = templates.map((key) => key.slice(TEMPLATE_PREFIX.length));
  return metadata.set('tokenizer.chat_templates', arrayValue('string', names));
}

// From GGUF.

/** The plain settings, by their keys in config.json. They are not checked yet. */
function settingsFromMetadata(architecture: Architecture, metadata: GgufMetadata, location: string): Config {
  const { text, gguf: prefix } = architecture;
  const values: Record<string, unknown> = {};
  for (const { config, gguf, type, perLayer, whenAbsent } of text.settings) {
    const read = perLayer ? metadataValue : TYPES[type].fromMetadata;
    values[config] ??= read(metadata, `${prefix}.${gguf}`) ?? whenAbsent;
  }
  // llama.cpp's defaults for these are not always transformers'.
  const heads = metadataNumber(metadata, `${prefix}.attention.head_count`);
  const width = metadataNumber(metadata, `${prefix}.embedding_length`);
  if ('num_key_value_heads' in values) values.num_key_value_heads ??= heads;
  if (text.defaults?.head_dim && heads && width) values.head_dim ??= Math.floor(width / heads);
  const config = new Config(values, `The metadata of ${location}`);
  const mtpLayers = metadataNumber(metadata, `${prefix}.${MTP_GGUF_KEY}`);
  if (!architecture.mtp || !mtpLayers) return config;
  const ownLayers = config.size('num_hidden_layers') - mtpLayers;
  return config.with({ num_hidden_layers: ownLayers, [mtpKey(architecture)]: mtpLayers });
}

function withoutBigInts(value: PlainValue): unknown {
  if (Array.isArray(value)) return value.map(withoutBigInts);
  return typeof value === 'bigint' ? Number(value) : value;
}

function settingOf(value: GgufValue): unknown {
  const plain = plainValue(value);
  return value.type === 'float32' ? shortestFloat32(Number(plain)) : withoutBigInts(plain);
}

/** The GGUF metadata under one prefix, with a config's checked getters. It notes which keys were asked for. */
export class StoredSettings extends Config {
  readonly #unread: Set<string>;

  constructor(metadata: GgufMetadata, prefix: string, location: string) {
    const entries = [...metadata]
      .filter(([key]) => key.startsWith(`${prefix}.`))
      .map(([key, value]) => [key.slice(prefix.length + 1), settingOf(value)]);
    super(Object.fromEntries(entries), `The metadata of ${location} (${prefix})`);
    this.#unread = new Set(Object.keys(this.values));
  }

  override get(key: string): unknown {
    this.#unread.delete(key);
    return super.get(key);
  }

  get unreadKeys(): string[] {
    return [...this.#unread];
  }
}

/** The plain settings, and those that the GGUF implies. They are not checked yet. */
export function declaredSettings(
  architecture: Architecture,
  metadata: GgufMetadata,
  location: string,
  shapeOf: ShapeFinder,
): Config {
  const plain = settingsFromMetadata(architecture, metadata, location);
  const { text, gguf } = architecture;
  return plain.with(text.impliedSettings?.(new StoredSettings(metadata, gguf, location), shapeOf, plain) ?? {});
}

/** llama.cpp works these out where a GGUF leaves them out, and the tensors' shapes confirm them. */
const IMPLIED_KEYS = /^(vocab_size|rope\.dimension_count|attention\.(head_count_kv|key_length|value_length))$/;

/** The plain settings, after what llama.cpp has built in, which is spelled out since transformers' defaults may differ. */
export function spelledSettings(text: TextModel, settings: Config): JsonObject {
  const values: Record<string, unknown> = {};
  for (const [key, assumption] of Object.entries(text.assumes)) {
    // Those within a section are left to the family, which writes the section.
    if (!key.includes('.')) [values[key]] = typeof assumption === 'function' ? assumption(settings) : assumption;
  }
  for (const { config, type } of text.settings.filter(({ config }) => settings.has(config))) {
    const value = settings.get(config);
    const { spelled = (same) => same } = TYPES[type];
    values[config] = Array.isArray(value) ? value.map(spelled) : spelled(value);
  }
  return values;
}

function metadataWarnings(architecture: Architecture, stored: StoredSettings): Warning[] {
  const inFull = (key: string): string => `${architecture.gguf}.${key}`;
  const missing = architecture.text.settings
    .filter(({ gguf }) => !stored.has(gguf) && !IMPLIED_KEYS.test(gguf))
    .filter(({ optional, whenAbsent }) => !optional && whenAbsent === undefined)
    .map(({ gguf }) => inFull(gguf));
  const unread = stored.unreadKeys.filter((key) => !IMPLIED_KEYS.test(key)).map(inFull);
  const warnings: Warning[] = [];
  if (missing.length > 0) {
    const message = `The GGUF lacks ${listSome(missing, 20)}, so ${CONFIG_NAME} has transformers' default.`;
    warnings.push({ code: 'setting-guessed', message });
  }
  if (unread.length > 0) {
    const message = `${CONFIG_NAME} has no place for ${listSome(unread, 20)}, so results may differ from llama.cpp's.`;
    warnings.push({ code: 'setting-ignored', message });
  }
  return warnings;
}

/** The model's part of config.json. Floats among the values are `Literal`s. */
export function configFromGguf(
  architecture: Architecture,
  model: StoredModel & { readonly stored: StoredSettings; readonly shapeOf: ShapeFinder },
): { values: JsonObject; warnings: Warning[] } {
  const { text } = architecture;
  const { settings, stored, tensorNames } = model;
  const hasMtp = architecture.mtp !== undefined && stored.has(MTP_GGUF_KEY);
  const values = {
    ...textModelOf(architecture),
    ...spelledSettings(text, settings),
    ...text.impliedSettings?.(stored, model.shapeOf, settings),
    ...(hasMtp && { [mtpKey(architecture)]: settings.number(mtpKey(architecture), 0) }),
    vocab_size: settings.size('vocab_size'),
    ...(text.head && { tie_word_embeddings: !tensorNames.includes(text.head.name) }),
    ...text.fromGguf?.(model),
  };
  return { values, warnings: metadataWarnings(architecture, stored) };
}
