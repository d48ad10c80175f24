import { type GgufMetadata, type GgufValue, type PlainValue, plainValue } from '../../containers/gguf/values.js';
import { shortestFloat32 } from '../../text/float32.js';
import { Config } from '../config.js';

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
