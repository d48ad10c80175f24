// Settings as flat lists of keys, and the differences between two such lists.

import type { Model } from '../../checkpoint/model.js';
import { WeightsmithError } from '../../errors.js';
import { type Folder, mapInBatches, readWhole, type Source } from '../../io/source.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { orFault } from './examine-findings.js';

export interface SettingDifference {
  readonly key: string;
  /** Null where that side does not have the key. */
  readonly a: unknown;
  readonly b: unknown;
  /** False for a key that a writer is free to leave out or to spell otherwise. */
  readonly matters: boolean;
}

export type FlatSettings = Map<string, unknown>;

/** Nested keys are joined by dots. Null counts as absent, and so does all under a key that `skips`. */
export function flatSettings(values: JsonObject, prefix = '', skips = (_key: string): boolean => false): FlatSettings {
  const entries = Object.entries(values).flatMap(([key, value]): [string, unknown][] => {
    if (value === null || value === undefined || skips(key)) return [];
    return isJsonObject(value) ? [...flatSettings(value, `${prefix}${key}.`, skips)] : [[prefix + key, value]];
  });
  return new Map(entries);
}

/** Fractions are compared as f32, which is all that a GGUF keeps. The order of an object's keys does not count. */
export function isSame(a: unknown, b: unknown): boolean {
  const narrowed = (_: string, value: unknown): unknown => {
    if (isJsonObject(value)) return Object.fromEntries(Object.entries(value).sort(([x], [y]) => (x < y ? -1 : 1)));
    return typeof value === 'number' && !Number.isInteger(value) ? Math.fround(value) : value;
  };
  return JSON.stringify(a, narrowed) === JSON.stringify(b, narrowed);
}

/** `mayLack` says whether a key that only one side has, with this value, leaves the model as it is. */
export function differencesOf(
  a: FlatSettings,
  b: FlatSettings,
  mayLack = (_key: string, _value: unknown): boolean => false,
): SettingDifference[] {
  return [...new Set([...a.keys(), ...b.keys()])]
    .filter((key) => !isSame(a.get(key), b.get(key)))
    .map((key) => {
      const [inA = null, inB = null] = [a.get(key), b.get(key)];
      return { key, a: inA, b: inB, matters: (inA !== null && inB !== null) || !mayLack(key, inA ?? inB) };
    });
}

/** Only the keys that both sides state. */
export function sharedDifferences(a: FlatSettings, b: FlatSettings): SettingDifference[] {
  return differencesOf(a, b, () => true).filter(({ matters }) => matters);
}

export const anyMatters = (differences: readonly SettingDifference[]): boolean =>
  differences.some(({ matters }) => matters);

/** Undefined if the file is absent or is no JSON object, which `verify` reports. */
export async function readSideJson(folder: Folder, name: string): Promise<JsonObject | undefined> {
  const [source] = await openPresent(folder, [name]);
  const bytes = source && (await readWhole(source));
  const values = bytes && orFault(() => parseJsonObject(bytes, name));
  return values instanceof WeightsmithError ? undefined : values;
}

/** For a file that may be JSON of any kind, or code. */
export function parsedOrText(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text.replaceAll('\r\n', '\n');
  }
}

/** What llama.cpp has built in for an architecture: each key with the spellings of its value. */
export function assumedValues({ architecture, config }: Model): [key: string, spellings: readonly unknown[]][] {
  return Object.entries(architecture.text.assumes).map(([key, assumption]) => [
    key,
    typeof assumption === 'function' ? assumption(config) : assumption,
  ]);
}

/** Asks a remote folder only for the names that its listing has. */
export async function openPresent(folder: Folder, names: readonly string[]): Promise<Source[]> {
  const listed = names.filter((name) => name.includes('/') || (folder.names?.includes(name) ?? true));
  return (await mapInBatches(listed, (name) => folder.open(name))).filter((source) => source !== undefined);
}
