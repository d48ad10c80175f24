import { type GgufMetadata, metadataNumber, scalarValue } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import type { Architecture, GgufExtras } from './architecture.js';
import { Config } from './config.js';

/** Checks each of an architecture's settings, and fills in those that the config leaves to their defaults. */
export function completeSettings(architecture: Architecture, config: Config): Config {
  let complete = config;
  for (const { config: key, type, default: fallback } of architecture.settings) {
    const preset = complete.has(key) ? undefined : fallback?.(complete);
    complete = complete.with({ [key]: type === 'uint32' ? complete.size(key, preset) : complete.number(key, preset) });
  }
  return complete;
}

/** Refuses a model that llama.cpp would load and then compute differently. */
export function checkAssumptions(architecture: Architecture, config: Config): void {
  for (const [key, allowed] of Object.entries(architecture.assumes)) {
    const value = config.get(key);
    if (value === undefined || allowed.some((spelling) => spelling === value)) continue;
    const found = `${config.location} has ${key} = ${JSON.stringify(value)}`;
    const assumed = `llama.cpp always runs ${architecture.label} with ${JSON.stringify(allowed[0])}`;
    throw new WeightsmithError('unsupported', `${found}, but ${assumed}, so its GGUF would give other results.`);
  }
}

export function settingsToMetadata(
  architecture: Architecture,
  config: Config,
  extras: GgufExtras['metadata'],
): GgufMetadata {
  const settings = architecture.settings.map(
    ({ config: key, gguf, type }) => [gguf, type, config.number(key)] as const,
  );
  return new Map(
    [...settings, ...extras].map(([key, type, value]) => [`${architecture.gguf}.${key}`, scalarValue(type, value)]),
  );
}

export function settingsFromMetadata(architecture: Architecture, metadata: GgufMetadata, location: string): Config {
  const values: Record<string, number | undefined> = {};
  for (const { config, gguf } of architecture.settings) {
    values[config] ??= metadataNumber(metadata, `${architecture.gguf}.${gguf}`);
  }
  return new Config(values, `The metadata of ${location}`);
}
