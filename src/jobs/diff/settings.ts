// Compares two models' settings, under their GGUF keys wherever a table can give them.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { briefValue } from '../../containers/gguf/describe-value.js';
import { type GgufMetadata, metadataString } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { Config } from '../../models/config.js';
import { MTP_GGUF_KEY } from '../../models/mtp.js';
import { settingsToMetadata } from '../../models/settings.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import type { WarningLog } from '../job.js';
import { type Compared, orFault } from './tables.js';
import { constantsOf } from './unpaired.js';

export interface SettingDifference {
  readonly key: string;
  /** Null where that side does not have the key. */
  readonly a: unknown;
  readonly b: unknown;
  /** False for a key that a writer is free to leave out or to spell otherwise. */
  readonly matters: boolean;
}

type Settings = Map<string, unknown>;

/** Keys whose absence is itself a setting. */
const OFF_WHEN_ABSENT =
  /^rope\.scaling\.(type|factor)$|^rope_(freqs|factors_\w+)\.weight$|softcapping$|(^|\.)rope_scaling\./;
const NEUTRAL: Readonly<JsonObject> = { 'rope.scaling.type': 'none', 'rope.scaling.factor': 1 };
/** What tells how a model was stored or saved, and not what it computes. */
const BOOKKEEPING = /^(_.*|(torch_)?dtype|quantization(_config)?|transformers_version|use_cache)$/;

function ofMetadata(metadata: GgufMetadata, architecture: string | undefined): Settings {
  const prefix = `${architecture}.`;
  const own = [...metadata].filter(([key]) => key.startsWith(prefix));
  const settings: Settings = new Map(own.map(([key, value]) => [key.slice(prefix.length), briefValue(value)]));
  // Layers for multi-token prediction may be left out.
  const mtpLayers = settings.get(MTP_GGUF_KEY);
  if (typeof mtpLayers === 'number') settings.set('block_count', Number(settings.get('block_count')) - mtpLayers);
  settings.delete(MTP_GGUF_KEY);
  for (const [key, value] of Object.entries(NEUTRAL)) if (settings.get(key) === value) settings.delete(key);
  return settings.set('architecture', architecture);
}

/** What llama.cpp has built in. A value that it would take is given in the table's first spelling. */
function assumedSettings({ architecture, config, dialect }: Model): [string, unknown][] {
  return Object.entries(architecture.assumes).map(([key, assumption]) => {
    const allowed = typeof assumption === 'function' ? assumption(config) : assumption;
    const [outer = key, inner] = key.split('.');
    const value = inner === undefined ? config.get(outer) : config.section(outer).get(inner);
    const isAssumed = dialect === 'gguf' || value === undefined || allowed.some((each) => isSame(each, value));
    return [key, isAssumed ? allowed[0] : value];
  });
}

/** Undefined for a folder without a table. */
function inGgufForm(side: Compared): Settings | undefined {
  const { checkpoint, model } = side;
  const assumed = model ? assumedSettings(model) : [];
  if (checkpoint.dialect === 'gguf') {
    const own = ofMetadata(checkpoint.metadata, metadataString(checkpoint.metadata, 'general.architecture'));
    return new Map([...own, ...assumed]);
  }
  if (!model) return undefined;
  const { architecture, config } = model;
  const metadata = settingsToMetadata(architecture, config, architecture.extras?.(config).metadata ?? []);
  return new Map([...ofMetadata(metadata, architecture.gguf), ...assumed]);
}

/** A GGUF's own are compared as weights, so here they only have to be there. */
function addConstants(settings: Settings, side: Compared, other: Compared): void {
  const stored = other.checkpoint.dialect === 'gguf' ? other.checkpoint.weights : undefined;
  for (const { name, values } of constantsOf(side)) if (!stored?.has(name)) settings.set(name, values);
}

function flatEntries(values: JsonObject, prefix = ''): [string, unknown][] {
  return Object.entries(values).flatMap(([key, value]): [string, unknown][] => {
    if (BOOKKEEPING.test(key) || value === null) return [];
    return isJsonObject(value) ? flatEntries(value, `${prefix}${key}.`) : [[prefix + key, value]];
  });
}

function asWritten(checkpoint: Checkpoint): Settings | undefined {
  return checkpoint.dialect !== 'gguf' && checkpoint.config instanceof Config
    ? new Map(flatEntries(checkpoint.config.values))
    : undefined;
}

/** Fractions are compared as f32, which is all that a GGUF keeps. */
function isSame(a: unknown, b: unknown): boolean {
  const narrowed = (_: string, value: unknown): unknown =>
    typeof value === 'number' && !Number.isInteger(value) ? Math.fround(value) : value;
  return JSON.stringify(a, narrowed) === JSON.stringify(b, narrowed);
}

function differencesOf(a: Settings, b: Settings): SettingDifference[] {
  return [...new Set([...a.keys(), ...b.keys()])]
    .filter((key) => !isSame(a.get(key), b.get(key)))
    .map((key) => ({
      key,
      a: a.get(key) ?? null,
      b: b.get(key) ?? null,
      matters: (a.has(key) && b.has(key)) || OFF_WHEN_ABSENT.test(key),
    }));
}

/** Null if the two have no settings in a common form. */
export function compareSettings(a: Compared, b: Compared, warnings: WarningLog): SettingDifference[] | null {
  const [formA, formB] = [a, b].map((side) => orFault(() => inGgufForm(side)));
  if (formA instanceof Map && formB instanceof Map) {
    addConstants(formA, a, b);
    addConstants(formB, b, a);
    return differencesOf(formA, formB);
  }
  const [writtenA, writtenB] = [asWritten(a.checkpoint), asWritten(b.checkpoint)];
  if (writtenA && writtenB) return differencesOf(writtenA, writtenB);
  const fault = [formA, formB].find((form) => form instanceof WeightsmithError);
  if (fault) warnings.add([{ code: 'not-compared', message: `The settings are not compared. ${fault.message}` }]);
  return null;
}
