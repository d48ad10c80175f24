// The model's part of config.json, from a GGUF: its table read backwards.
import { type GgufMetadata, type GgufValue, type PlainValue, plainValue } from '../../containers/gguf/values.js';
import type { Warning } from '../../errors.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import { listSome, shortestFloat32 } from '../../text/phrases.js';
import { type Architecture, type StoredModel, textModelOf } from './architecture.js';
import { MTP_CONFIG_KEY, MTP_GGUF_KEY } from './mtp.js';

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

/** llama.cpp works these out where a GGUF leaves them out, and the tensors' shapes confirm them. */
const IMPLIED_KEYS = /^(vocab_size|rope\.dimension_count|attention\.(head_count_kv|key_length|value_length))$/;

function plainSettings({ settings: known }: Architecture, settings: Config): JsonObject {
  const entries = known
    .filter(({ config }) => settings.has(config))
    .map(({ config, type }) => {
      const value = settings.number(config);
      return [config, type === 'float32' ? pythonFloat(shortestFloat32(value)) : value];
    });
  return Object.fromEntries(entries);
}

/** What llama.cpp has built in is spelled out, since transformers' defaults may differ. */
function builtInSettings({ assumes }: Architecture, settings: Config): JsonObject {
  // Those within a section are left to the table, which writes the section.
  const entries = Object.entries(assumes)
    .filter(([key]) => !key.includes('.'))
    .map(([key, assumption]) => {
      const [value] = typeof assumption === 'function' ? assumption(settings) : assumption;
      return [key, value];
    });
  return Object.fromEntries(entries);
}

function metadataWarnings(architecture: Architecture, stored: StoredSettings): Warning[] {
  const listKeys = (keys: readonly string[]): string =>
    listSome(
      keys.map((key) => `${architecture.gguf}.${key}`),
      20,
    );
  const missing = architecture.settings
    .filter(({ gguf, optional }) => !stored.has(gguf) && !optional && !IMPLIED_KEYS.test(gguf))
    .map(({ gguf }) => gguf);
  const unread = stored.unreadKeys.filter((key) => !IMPLIED_KEYS.test(key));
  const warnings: Warning[] = [];
  if (missing.length > 0) {
    const message = `The GGUF lacks ${listKeys(missing)}, so ${CONFIG_NAME} has transformers' default.`;
    warnings.push({ code: 'setting-guessed', message });
  }
  if (unread.length > 0) {
    const message = `${CONFIG_NAME} has no place for ${listKeys(unread)}, so results may differ from llama.cpp's.`;
    warnings.push({ code: 'setting-ignored', message });
  }
  return warnings;
}

/** Floats among the values are `Literal`s, since transformers refuses one that has lost its decimal point. */
export function configFromGguf(
  architecture: Architecture,
  model: StoredModel & { readonly stored: StoredSettings },
): { values: JsonObject; warnings: Warning[] } {
  const { settings, stored, tensorNames } = model;
  const hasMtp = architecture.mtpLayerPattern !== undefined && stored.has(MTP_GGUF_KEY);
  const values = {
    ...textModelOf(architecture),
    ...builtInSettings(architecture, settings),
    ...plainSettings(architecture, settings),
    ...(hasMtp && { [MTP_CONFIG_KEY]: settings.number(MTP_CONFIG_KEY, 0) }),
    vocab_size: settings.size('vocab_size'),
    tie_word_embeddings: !tensorNames.includes(architecture.head),
    ...architecture.fromGguf?.(model),
  };
  return { values, warnings: metadataWarnings(architecture, stored) };
}
