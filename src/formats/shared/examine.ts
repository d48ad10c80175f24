// What a format can tell about a checkpoint, so that `inspect`, `verify` and `diff` need to know no format.
// Settings are told as flat lists of keys, between which the differences are found here.

import type { Checkpoint, WeightFile } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import type { Shards } from '../../checkpoint/shards.js';
import type { FileKind } from '../../checkpoint/sniff.js';
import { generates, settleTying } from '../../checkpoint/tying.js';
import type { GgufMetadata } from '../../containers/gguf/values.js';
import { unlessFault, type Warning } from '../../errors.js';
import { type Folder, type Location, mapInBatches, readWhole, type Source } from '../../io/source.js';
import type { Dropped } from '../../tensor/draft.js';
import { Config } from '../../text/config.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import type { TokenizerFiles } from '../../tokenizers/files.js';
import type { Finding, Outcome } from './examine-findings.js';

export interface Examiner<Opened extends Checkpoint = Checkpoint> {
  /** What the headers say, for `inspect`. */
  describe(checkpoint: Opened): Description;

  /** Matches the tensors to their tensor map in spite of those that are amiss, or says why there is no map to match. */
  matchTensors(checkpoint: Opened): MatchedTensors | string;
  /** In place of that, for a file that is no model but has rules of its own. */
  checkOwnLayout?(checkpoint: Opened): Outcome | undefined;
  /** Tensors of a type that the format's runtime cannot run. */
  typeFindings?(checkpoint: Opened): Finding[];
  /** Throws if a checkpoint has lost files that it opens without. */
  checkComplete?(checkpoint: Opened): Promise<void>;

  /** Checks what goes with the weights: the settings and the tokenizer. */
  checkSideData(subject: Subject<Opened>, signal: AbortSignal | undefined): Promise<SideDataOutcomes>;

  /** For a model that does not open: whether its first file is one of this format, by the name alone. */
  claimsFile(name: string): boolean;
  /** The files that such a model should have, given those that were chosen from its folder. */
  expectedFiles(folder: Folder, chosen: readonly string[]): Promise<ExpectedFiles>;
  /** What reads one file by itself, for each kind of content that the format is stored as. */
  readonly headerReaders: Partial<Record<FileKind, HeaderReader>>;

  /** Undefined for an architecture that has no tensor map. No tensor has to be there. */
  partialModel(checkpoint: Opened): Model | undefined;
  /** The checkpoint in the forms in which `diff` compares it with one of any other format. */
  comparable(checkpoint: Opened, model: Model | undefined): Promise<Comparable>;
}

export interface ProjectorDescription {
  /** llama.cpp's name for it. Null for one that has only an audio encoder. */
  readonly type: string | null;
  /** The multimodal models that `--mmproj` takes it back to, by `model_type`. */
  readonly modelTypes: readonly string[];
}

interface Description {
  /** As the checkpoint declares it. */
  readonly architecture: string | undefined;
  readonly metadata: Readonly<Record<string, unknown>>;
  readonly projector?: ProjectorDescription;
  /** What is wrong with a checkpoint that could still be opened. */
  readonly problems: readonly Warning[];
  /** What the names of its weights have before those of the stored tensors. */
  readonly weightPrefix?: string;
}

export interface MatchedTensors {
  readonly model: Model;
  readonly missing: readonly string[];
  readonly unexpected: readonly string[];
}

/** What is being verified, as far as it could be opened and matched. */
export interface Subject<Opened> extends Location {
  readonly checkpoint?: Opened;
  readonly model: Model | undefined;
}

export type SideDataOutcomes = Record<'config' | 'tokenizer', Outcome>;

export type HeaderReader = (source: Source) => Promise<Pick<WeightFile, 'tensors'>>;

export interface ExpectedFiles {
  readonly names: readonly string[];
  /** By name, for files that cannot be told by their content. */
  readonly readers?: ReadonlyMap<string, HeaderReader>;
  readonly index?: Shards['index'];
}

/** GGUF's keys are the common form of settings and tokenizers, since every format can be converted to it. */
export interface Comparable {
  /** Whether it is a GGUF or was made from one, and so has only what a GGUF can say. */
  readonly isOfGguf: boolean;
  /** Undefined where they cannot be put in that form. */
  settings(isThroughGguf: boolean): GgufForm | undefined;
  readonly sampling: GgufForm;
  /** Its side files, and the GGUF keys that they would give. Absent where a format keeps everything in its header. */
  readonly sideFiles?: { readonly pooling: FlatSettings; open(): Promise<Source[]> };
  /** The checkpoint with the weights that a GGUF takes from its side files, or if it `reranks` from its head's rows. */
  withAddedHeads?(reranks: boolean): Promise<Checkpoint>;
  /** Keys that its tensor map does not read, which are those that a conversion warns of. */
  unknownSettings(): FlatSettings;
  /** Switches that tell its runtime which tensors to load. */
  loadingSettings(): FlatSettings;
  /** Tensors that a GGUF stores, and that this format computes from its settings. */
  constants(): readonly { readonly name: string; readonly values: readonly number[] }[];
  /** The tensors that a conversion drops from a model that is otherwise whole. */
  dropped(): readonly Dropped[];
  hasTokenizer(): Promise<boolean>;
  readTokenizer(signal: AbortSignal | undefined): Promise<ComparableTokenizer>;
}

export interface GgufForm {
  readonly metadata: GgufMetadata;
  /** What metadata does not state: that which a GGUF would lose, or which llama.cpp has built in. */
  readonly unstated: FlatSettings;
}

export interface ComparableTokenizer {
  /** Absent for a tokenizer that is kept as metadata, and so are its steps. */
  readonly files?: TokenizerFiles;
  /** The files cannot be read after this, as a thread may take them over. */
  steps?(): Promise<TokenizerSteps>;
  metadata(warn: (warning: Warning) => void): Promise<GgufMetadata>;
}

export interface TokenizerSteps {
  /** Of tokenizer.json's model. One that is absent is off. */
  readonly model: FlatSettings;
  /** These count where both sides state them. */
  readonly stated: FlatSettings;
  /** These are compared in GGUF's form, wherever both sides have one. */
  readonly besidesGguf: FlatSettings;
}

/** transformers fills a head that is neither tied nor stored with random numbers. */
export function lacksHead(checkpoint: Checkpoint, { architecture, config }: Model): boolean {
  const isLanguageModel = checkpoint.config instanceof Config && generates(checkpoint.config) === true;
  return isLanguageModel && settleTying(architecture, config, checkpoint.weights).headMissing;
}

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
  return bytes && unlessFault(() => parseJsonObject(bytes, name));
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
