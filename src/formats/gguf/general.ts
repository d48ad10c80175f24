// What a name such as "Mistral-7B-Instruct-v0.2" tells of a model, by GGUF's naming convention.

import {
  arrayValue,
  type GgufMetadata,
  metadataString,
  plainValue,
  scalarValue,
} from '../../containers/gguf/values.js';
import { valueCount } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';

/** By their keys under `general`. */
type NameFacts = Partial<Record<'name' | 'organization' | 'basename' | 'finetune' | 'version' | 'size_label', string>>;

interface NamePart {
  readonly text: string;
  readonly kind: 'version' | 'type' | 'size' | 'finetune' | 'word';
}

const VERSION = /^(v|iter)?\d+(\.\d+)*$/i;
const TENSOR_TYPE = /^(i?q\d(_\w)*|b?fp?(16|32))$/i;
const NUMERIC_SIZE = /^(a|\d+x)?\d+([._]\d+)?[kmbt]\d?$/i;
const WORDED_SIZE = /^(small|mini|medium|large|x?xl)$/i;
const FINETUNE = /^(chat|instruct|vision|lora)$/i;
const SIZE_UNITS = { K: 1e3, M: 1e6, B: 1e9, T: 1e12 } as const;

/** Words in lower case get capitals, unless they are numbers or versions. */
function titleOf(id: string): string {
  const words = id.split(/[\s-]+/).filter(Boolean);
  const staysAsItIs = (word: string): boolean => /[\p{Lu}\p{Lt}]|^\d|^v\d+(\.\d+)*$/u.test(word);
  const capitalized = (word: string): string => word.replace(/(?<!\p{Cased})\p{Cased}/gu, (each) => each.toUpperCase());
  return words.map((word) => (staysAsItIs(word) ? word : capitalized(word))).join(' ');
}

/** A number far from the model's size, such as 4k, is a context length and belongs to the fine-tune. */
function sizePart(text: string, parameters: number): NamePart {
  // BLOOM writes 7b1 for 7.1B.
  const spelled = text.replace('_', '.').replace(/(\D)(\d)$/, '.$2$1');
  const number = spelled.slice(0, -1);
  const unit = spelled.slice(-1).toUpperCase() as keyof typeof SIZE_UNITS;
  const isFar = Math.abs(Number(number) * SIZE_UNITS[unit] - parameters) > Math.floor((7 * parameters) / 8);
  return isFar ? { text: number + unit.toLowerCase(), kind: 'finetune' } : { text: number + unit, kind: 'size' };
}

function subtensorsOf(name: string, parameters: number): NamePart[] {
  const texts = name.split('-').filter(Boolean);
  const parts = texts.map((text, index): NamePart => {
    if (VERSION.test(text)) return { text, kind: 'version' };
    if (TENSOR_TYPE.test(text)) return { text: text.toUpperCase(), kind: 'type' };
    if (index === 0) return { text, kind: 'word' };
    if (NUMERIC_SIZE.test(text)) return sizePart(text, parameters);
    if (WORDED_SIZE.test(text)) return { text, kind: 'size' };
    return { text, kind: FINETUNE.test(text) ? 'finetune' : 'word' };
  });
  const hasNumericSize = parts.some(({ text, kind }) => kind === 'size' && /\d/.test(text));
  return parts.map((part) =>
    hasNumericSize && part.kind === 'size' && WORDED_SIZE.test(part.text) ? { ...part, kind: 'word' } : part,
  );
}

/** The base name is the words and versions at the start. A version that ends the whole name is not part of it. */
function baseLength(parts: readonly NamePart[]): number {
  const continues = ({ text, kind }: NamePart): boolean =>
    kind === 'version' || (kind === 'word' && /^\p{L}/u.test(text));
  const length = parts.findIndex((part) => !continues(part));
  return length === -1 ? parts.findLastIndex(({ kind }) => kind !== 'version') + 1 : length;
}

/** Reads `name` or `organization/name`. `parameters` is the model's true size. */
function nameFacts(id: string, parameters: number): NameFacts {
  if (!/[\p{L}\p{N}]/u.test(id)) return {};
  if (id.includes(' ')) return { name: titleOf(id) };
  const slash = id.indexOf('/');
  const name = id.slice(slash + 1);
  const parts = subtensorsOf(name, parameters);
  const base = parts.slice(0, baseLength(parts)).map(({ text }) => text);
  const textsOf = (...kinds: NamePart['kind'][]): string[] =>
    parts.slice(base.length).flatMap(({ text, kind }) => (kinds.includes(kind) ? [text] : []));
  const size = [...new Set(textsOf('size'))].join('-');
  const finetune = textsOf('finetune', 'word').join('-');
  const version = textsOf('version').join('-');
  const facts = {
    name: titleOf(name),
    organization: slash > 0 && !id.startsWith('.') ? titleOf(id.slice(0, slash)) : '',
    // A name with none of the other parts follows no convention.
    basename: size || finetune || version ? base.join('-') : '',
    finetune,
    version,
    size_label: size,
  };
  return Object.fromEntries(Object.entries(facts).filter(([, text]) => text !== ''));
}

function parameterCount(tensors: readonly TensorInfo[]): number {
  return tensors.reduce((sum, { shape }) => sum + valueCount(shape), 0);
}

/** With two digits at least. */
function roundedCount(count: number): string {
  const [unit, size] = Object.entries(SIZE_UNITS).findLast(([, each]) => count > each) ?? ['K', SIZE_UNITS.K];
  const digits = String(Math.round(count / size)).replace(/^0/, '').length;
  return (count / size).toFixed(Math.max(2 - digits, 0)) + unit;
}

/** "135M", or for a mixture "8x7.2B": the number of experts, and the size of the model with one of them. */
function sizeLabel(tensors: readonly TensorInfo[]): string {
  const stacks = tensors.filter(({ name, shape }) => name.includes('_exps.') && shape.length === 3);
  const experts = stacks[0]?.shape[0];
  if (experts === undefined) return roundedCount(parameterCount(tensors));
  const inExperts = parameterCount(stacks);
  return `${experts}x${roundedCount(parameterCount(tensors) - inExperts + inExperts / experts)}`;
}

// Between a model card's front matter and a GGUF's `general.*` keys, which are those of llama.cpp's converter.

/** Each key under `general`, with the card's keys for it. The first that a card has wins, and the very first is written. */
const TEXT_KEYS = {
  name: ['name', 'model_name'],
  author: ['author', 'model_author', 'model_creator'],
  version: ['version', 'model_version'],
  organization: ['organization', 'model_organization'],
  finetune: ['finetune', 'model_finetune'],
  basename: ['basename', 'model_basename', 'model_type'],
  description: ['description', 'model_description'],
  size_label: ['size_label', 'model_size_label'],
  license: ['license'],
  'license.name': ['license_name'],
  'license.link': ['license_link'],
  'source.url': ['url', 'model_url'],
  'source.doi': ['doi', 'model_doi'],
  'source.uuid': ['uuid', 'model_uuid'],
  'source.repo_url': ['repo_url', 'model_repo_url'],
} as const;

/** Here all of the card's keys count. */
const LIST_KEYS = {
  tags: { read: ['tags', 'pipeline_tag'], written: 'tags' },
  languages: { read: ['languages', 'language'], written: 'language' },
} as const;

/** What a model was made from. Each entry has keys of its own, such as `general.dataset.0.name`. */
const ORIGIN_KEYS = {
  base_model: ['base_model', 'base_models', 'base_model_sources'],
  dataset: ['datasets', 'dataset', 'dataset_sources'],
} as const;
const ORIGIN_FIELDS = ['name', 'author', 'version', 'organization', 'description', 'url', 'doi', 'uuid', 'repo_url'];
/** Keeps any card within the number of keys that a GGUF may have. */
const MAX_ORIGINS = 1000;

const HUB = 'https://huggingface.co/';
const HUB_REPOSITORY = /^https?:\/\/huggingface\.co\/([^/]+\/[^/]+)$/;
/** A model's id has one slash at most. */
const TRAINERS_PATH = /\/.*\/|\\/s;

interface ModelDescription {
  readonly card: JsonObject;
  /** config.json's `_name_or_path`. */
  readonly savedAs: unknown;
  readonly sourceName: string;
  /** Names a model that nothing else does. */
  readonly family: string;
  readonly tensors: readonly TensorInfo[];
}

/** A card gives one text or a list of them. */
function textsOf(value: unknown): string[] {
  return [value].flat().filter((each): each is string => typeof each === 'string' && each !== '');
}

function originFields(entry: unknown, parameters: number): JsonObject {
  if (typeof entry !== 'string') return isJsonObject(entry) ? entry : {};
  const isUrl = /^(https?|ssh):\/\//.test(entry);
  const id = isUrl ? (HUB_REPOSITORY.exec(entry)?.[1] ?? '') : entry;
  const { name, organization, version } = nameFacts(id, parameters);
  return { name, organization, version, repo_url: isUrl ? entry : organization && HUB + id };
}

export function generalMetadata({ card, savedAs, sourceName, family, tensors }: ModelDescription): GgufMetadata {
  const metadata: GgufMetadata = new Map();
  function setText(key: string, ...choices: unknown[]): void {
    const text = choices.map((choice) => textsOf(choice).join(',')).find(Boolean);
    if (text) metadata.set(`general.${key}`, scalarValue('string', text));
  }

  const parameters = parameterCount(tensors);
  const savedId = typeof savedAs === 'string' && !TRAINERS_PATH.test(savedAs) ? savedAs : '';
  const implied = { ...nameFacts(sourceName, parameters), ...nameFacts(savedId, parameters) };
  const size = sizeLabel(tensors);
  const fallbacks: JsonObject = { name: `${family} ${size}`, size_label: size, ...implied };
  for (const [key, cardKeys] of Object.entries(TEXT_KEYS)) {
    setText(key, ...cardKeys.map((each) => card[each]), fallbacks[key]);
  }

  for (const [key, cardKeys] of Object.entries(ORIGIN_KEYS)) {
    const stated = cardKeys.map((each) => card[each]).find(Boolean) ?? [];
    const entries = [stated].flat().slice(0, MAX_ORIGINS);
    if (entries.length > 0) metadata.set(`general.${key}.count`, scalarValue('uint32', entries.length));
    for (const [index, entry] of entries.entries()) {
      const fields = originFields(entry, parameters);
      for (const field of ORIGIN_FIELDS) setText(`${key}.${index}.${field}`, fields[field]);
    }
  }

  for (const [key, { read }] of Object.entries(LIST_KEYS)) {
    const texts = read.flatMap((each) => textsOf(card[each]));
    if (texts.length > 0) metadata.set(`general.${key}`, arrayValue('string', texts));
  }
  return metadata;
}

/** Each by its id on the Hub, or failing that by its address or its name. */
function originsOf(metadata: GgufMetadata, key: string): string[] {
  const entry = new RegExp(`^general\\.${key}\\.\\d+\\.`);
  const prefixes = new Set([...metadata.keys()].flatMap((each) => entry.exec(each) ?? []));
  return [...prefixes].flatMap((prefix) => {
    const url = metadataString(metadata, `${prefix}repo_url`);
    return HUB_REPOSITORY.exec(url ?? '')?.[1] ?? url ?? metadataString(metadata, `${prefix}name`) ?? [];
  });
}

/** A README.md with nothing but front matter. Undefined for a GGUF that says nothing of itself. */
export async function cardText(metadata: GgufMetadata): Promise<string | undefined> {
  const card = new Map<string, string | string[]>();
  for (const [key, [cardKey]] of Object.entries(TEXT_KEYS)) {
    card.set(cardKey, metadataString(metadata, `general.${key}`) ?? '');
  }
  for (const [key, [cardKey]] of Object.entries(ORIGIN_KEYS)) card.set(cardKey, originsOf(metadata, key));
  for (const [key, { written }] of Object.entries(LIST_KEYS)) {
    const value = metadata.get(`general.${key}`);
    card.set(written, textsOf(value && plainValue(value)));
  }
  const stated = [...card].filter(([, value]) => value.length > 0);
  if (stated.length === 0) return undefined;
  const { stringify } = await import('yaml');
  // Python reads YAML 1.1, in which a bare `no` is false.
  return `---\n${stringify(Object.fromEntries(stated), { version: '1.1', lineWidth: 0 })}---\n`;
}
