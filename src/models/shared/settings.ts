import {
  arrayValue,
  type GgufMetadata,
  type GgufValue,
  metadataNumber,
  scalarValue,
} from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { Config } from '../../text/config.js';
import type { Architecture, MetadataEntry, Setting } from './architecture.js';
import { unknownSettingWarnings } from './config-keys.js';
import { MTP_CONFIG_KEY, MTP_GGUF_KEY, mtpLayerCount } from './mtp.js';

function settingValue(setting: Setting, config: Config): number {
  if (setting.resolve) return setting.resolve(config);
  const key = setting.config;
  const fallback = config.has(key) ? undefined : setting.default?.(config);
  return setting.type === 'uint32' ? config.size(key, fallback) : config.number(key, fallback);
}

/** Checks each of an architecture's settings, and fills in those that the config leaves to their defaults. */
export function completeSettings(architecture: Architecture, config: Config): Config {
  const defaults = Object.entries(architecture.defaults ?? {}).filter(([key]) => !config.has(key));
  let complete = config.with(Object.fromEntries(defaults));
  for (const setting of architecture.settings) {
    if (setting.optional && !complete.has(setting.config)) continue;
    complete = complete.with({ [setting.config]: settingValue(setting, complete) });
  }
  return complete;
}

interface Departure {
  readonly key: string;
  /** The setting and the value that was assumed, as JSON spells them. */
  readonly found: string;
  readonly assumed: string;
}

/** The settings that are not as assumed. */
export function departuresFrom(assumes: Architecture['assumes'], config: Config): Departure[] {
  return Object.entries(assumes).flatMap(([key, assumption]) => {
    const [outer = key, inner] = key.split('.');
    const value = JSON.stringify(inner === undefined ? config.get(outer) : config.section(outer).get(inner));
    if (value === undefined) return [];
    const allowed = typeof assumption === 'function' ? assumption(config) : assumption;
    if (allowed.some((spelling) => JSON.stringify(spelling) === value)) return [];
    return [{ key, found: `${key} = ${value}`, assumed: JSON.stringify(allowed[0]) }];
  });
}

/** Refuses a model that llama.cpp would load and then compute differently, and warns where it cannot tell. */
export function checkAssumptions(architecture: Architecture, config: Config): Warning[] {
  const [departure] = departuresFrom(architecture.assumes, config);
  if (!departure) return unknownSettingWarnings(architecture, config, 'llama.cpp');
  const found = `${config.location} has ${departure.found}`;
  const assumed = `llama.cpp always runs this ${architecture.label} model with ${departure.assumed}`;
  throw new WeightsmithError('unsupported', `${found}, but ${assumed}, so its GGUF would give other results.`);
}

/** Refuses a model whose settings give it other tensors than the table has. */
export function checkLayout({ assumes, layoutKeys = [], label }: Architecture, config: Config): void {
  const departure = departuresFrom(assumes, config).find(({ key }) => layoutKeys.includes(key));
  if (!departure) return;
  const found = `${config.location} has ${departure.found}, and the tensors of ${label} are known only for ${departure.assumed}`;
  throw new WeightsmithError('unsupported', `${found}. It can still be cast or resharded as safetensors.`);
}

function mtpMetadata(architecture: Architecture, config: Config): MetadataEntry[] {
  const count = mtpLayerCount(architecture, config);
  if (count === 0) return [];
  return [
    ['block_count', 'uint32', config.size('num_hidden_layers') + count],
    [MTP_GGUF_KEY, 'uint32', count],
  ];
}

function encode([, type, value]: MetadataEntry): GgufValue {
  return type === 'int32[]' ? arrayValue('int32', value) : scalarValue(type, value);
}

export function settingsToMetadata(
  architecture: Architecture,
  config: Config,
  extras: readonly MetadataEntry[],
): GgufMetadata {
  const settings = architecture.settings
    .filter((setting) => config.has(setting.config))
    .map(({ config: key, gguf, type }): MetadataEntry => [gguf, type, config.number(key)]);
  const entries = [...settings, ...mtpMetadata(architecture, config), ...extras];
  return new Map(entries.map((entry) => [`${architecture.gguf}.${entry[0]}`, encode(entry)]));
}

export function settingsFromMetadata(architecture: Architecture, metadata: GgufMetadata, location: string): Config {
  const read = (key: string): number | undefined => metadataNumber(metadata, `${architecture.gguf}.${key}`);
  const values: Record<string, number | undefined> = {};
  for (const { config, gguf } of architecture.settings) values[config] ??= read(gguf);
  // llama.cpp's defaults for these are not always transformers'.
  const heads = read('attention.head_count');
  const width = read('embedding_length');
  if ('num_key_value_heads' in values) values.num_key_value_heads ??= heads;
  if (architecture.defaults?.head_dim && heads && width) values.head_dim ??= Math.floor(width / heads);
  const config = new Config(values, `The metadata of ${location}`);

  const mtpLayers = read(MTP_GGUF_KEY);
  if (!architecture.mtpLayerPattern || !mtpLayers) return config;
  const ownLayers = config.size('num_hidden_layers') - mtpLayers;
  return config.with({ num_hidden_layers: ownLayers, [MTP_CONFIG_KEY]: mtpLayers });
}
