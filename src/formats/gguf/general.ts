// Between what a source says of itself (its model card's front matter, and its name) and a GGUF's `general.*` keys,
// which are those of llama.cpp's converter.
import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import {
  arrayValue,
  type GgufMetadata,
  metadataString,
  plainValue,
  scalarValue,
} from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { decodePercents } from '../../io/http/url.js';
import { type Folder, readRange } from '../../io/source.js';
import { valueCount } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { CARD_NAME, frontMatterText } from '../shared/card.js';

/** Cards that list every benchmark result have about 300 kB of front matter. */
const MAX_FRONT_MATTER_BYTES = 2 ** 20;
const OPENING = /^\s*---[ \t]*\n/;
const CLOSING = /^---[ \t]*$/m;
/** Where a revision would otherwise be taken for the name. Each pattern captures the repository's. */
const REPOSITORY_FOLDERS = [
  /^hf:\/\/(?:[^/@]+\/)?([^/@]+)@[^/]+$/,
  /\/models--(?:[^/]+?--)?([^/]+)\/snapshots\/[^/]+$/,
  /^https?:.*\/([^/]+)\/resolve\/[^/]+$/,
];

interface Card {
  /** Every scalar is text as it was typed, so the language `no` and the version `1.10` survive. */
  readonly values: JsonObject;
  readonly warnings: readonly Warning[];
}

/** The name that a copy of the folder would have on a disk. Empty at the top of a server. */
export function sourceNameOf(folder: Folder): string {
  const place = folder.path?.replaceAll(path.sep, '/') ?? folder.origin.replace(/\/$/, '');
  const repository = REPOSITORY_FOLDERS.map((pattern) => pattern.exec(place)?.[1]).find(Boolean);
  if (folder.path !== undefined) return repository ?? folder.origin;
  return decodePercents(repository ?? /\/\/.*\/([^/]+)$/.exec(place)?.[1] ?? '');
}

async function frontMatterOf(folder: Folder): Promise<string | undefined> {
  const isCard = (name: string): boolean => name.toLowerCase() === CARD_NAME.toLowerCase();
  const name = folder.names ? folder.names.find(isCard) : CARD_NAME;
  const source = name === undefined ? undefined : await folder.open(name);
  if (!source) return undefined;
  const start = await readRange(source, 0, Math.min(source.size, MAX_FRONT_MATTER_BYTES));
  const text = decodeText(start).replace(/\r\n?/g, '\n');
  if (!OPENING.test(text)) return undefined;
  // YAML forbids tabs as indentation, but published cards have them.
  return text.replace(OPENING, '').split(CLOSING, 1)[0]?.replaceAll('\t', '  ');
}

function unreadCard(cause: string): Card {
  const message = `The front matter of ${CARD_NAME} cannot be read (${cause}), so the GGUF has no licence or tags from it.`;
  return { values: {}, warnings: [{ code: 'model-card', message }] };
}

async function parseCard(frontMatter: string): Promise<Card> {
  // Loaded late, so that a model without a card does not pay for the YAML reader.
  const { parse } = await import('yaml');
  try {
    const values: unknown = parse(frontMatter, {
      schema: 'failsafe',
      customTags: ['null'],
      merge: true,
      uniqueKeys: false,
      prettyErrors: false,
      logLevel: 'error',
    });
    if (values === null) return { values: {}, warnings: [] };
    return isJsonObject(values) ? { values, warnings: [] } : unreadCard('it is not a list of keys and values');
  } catch (error) {
    return unreadCard((error as Error).message.slice(0, 200));
  }
}

/** No fault in a card stops a conversion. */
export async function readCard(folder: Folder): Promise<Card> {
  try {
    const frontMatter = await frontMatterOf(folder);
    return frontMatter === undefined ? { values: {}, warnings: [] } : await parseCard(frontMatter);
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'access-denied') return unreadCard('access is denied');
    throw error;
  }
}

/** What a name such as "Mistral-7B-Instruct-v0.2" tells by GGUF's naming convention, by the keys under `general`. */
type NameFacts = Partial<Record<'name' | 'organization' | 'basename' | 'finetune' | 'version' | 'size_label', string>>;

interface NamePiece {
  readonly text: string;
  readonly kind: 'version' | 'type' | 'size' | 'finetune' | 'word';
}

/** The true size. An adapter's is that of the weights that it changes, so its model may be far larger. */
interface Size {
  readonly parameters: number;
  readonly isAdapter?: boolean;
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
function sizePiece(text: string, { parameters, isAdapter }: Size): NamePiece {
  // BLOOM writes 7b1 for 7.1B.
  const spelled = text.replace('_', '.').replace(/(\D)(\d)$/, '.$2$1');
  const number = spelled.slice(0, -1);
  const unit = spelled.slice(-1).toUpperCase() as keyof typeof SIZE_UNITS;
  const stated = Number(number) * SIZE_UNITS[unit];
  const isFar = isAdapter
    ? stated < Math.floor(parameters / 8)
    : Math.abs(stated - parameters) > Math.floor((7 * parameters) / 8);
  return isFar ? { text: number + unit.toLowerCase(), kind: 'finetune' } : { text: number + unit, kind: 'size' };
}

function piecesOf(name: string, size: Size): NamePiece[] {
  const texts = name.split('-').filter(Boolean);
  const pieces = texts.map((text, index): NamePiece => {
    if (VERSION.test(text)) return { text, kind: 'version' };
    if (TENSOR_TYPE.test(text)) return { text: text.toUpperCase(), kind: 'type' };
    if (index === 0) return { text, kind: 'word' };
    if (NUMERIC_SIZE.test(text)) return sizePiece(text, size);
    if (size.isAdapter && /^lora$/i.test(text)) return { text, kind: 'type' };
    if (WORDED_SIZE.test(text)) return { text, kind: 'size' };
    return { text, kind: FINETUNE.test(text) ? 'finetune' : 'word' };
  });
  const hasNumericSize = pieces.some(({ text, kind }) => kind === 'size' && /\d/.test(text));
  return pieces.map((piece) =>
    hasNumericSize && piece.kind === 'size' && WORDED_SIZE.test(piece.text) ? { ...piece, kind: 'word' } : piece,
  );
}

/** The base name is the words and versions at the start. A version that ends the whole name is not part of it. */
function baseLength(pieces: readonly NamePiece[]): number {
  const continues = ({ text, kind }: NamePiece): boolean =>
    kind === 'version' || (kind === 'word' && /^\p{L}/u.test(text));
  const length = pieces.findIndex((piece) => !continues(piece));
  return length === -1 ? pieces.findLastIndex(({ kind }) => kind !== 'version') + 1 : length;
}

/** Reads `name` or `organization/name`. */
function nameFacts(id: string, trueSize: Size): NameFacts {
  if (!/[\p{L}\p{N}]/u.test(id)) return {};
  if (id.includes(' ')) return { name: titleOf(id) };
  const slash = id.indexOf('/');
  const name = id.slice(slash + 1);
  const pieces = piecesOf(name, trueSize);
  const base = pieces.slice(0, baseLength(pieces)).map(({ text }) => text);
  const textsOf = (...kinds: NamePiece['kind'][]): string[] =>
    pieces.slice(base.length).flatMap(({ text, kind }) => (kinds.includes(kind) ? [text] : []));
  const size = [...new Set(textsOf('size'))].join('-');
  const finetune = textsOf('finetune', 'word').join('-');
  const version = textsOf('version').join('-');
  const facts = {
    name: titleOf(name),
    organization: slash > 0 && !id.startsWith('.') ? titleOf(id.slice(0, slash)) : '',
    // A name with none of the other pieces follows no convention.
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
  /** For an adapter, the weights that it changes. */
  readonly tensors: readonly TensorInfo[];
  readonly isAdapter?: boolean;
}

/** A card gives one text or a list of them. */
function textsOf(value: unknown): string[] {
  return [value].flat().filter((each): each is string => typeof each === 'string' && each !== '');
}

function originFields(entry: unknown, trueSize: Size): JsonObject {
  if (typeof entry !== 'string') return isJsonObject(entry) ? entry : {};
  const isUrl = /^(https?|ssh):\/\//.test(entry);
  const id = isUrl ? (HUB_REPOSITORY.exec(entry)?.[1] ?? '') : entry;
  const { name, organization, version } = nameFacts(id, trueSize);
  return { name, organization, version, repo_url: isUrl ? entry : organization && HUB + id };
}

export function generalMetadata(description: ModelDescription): GgufMetadata {
  const { card, savedAs, sourceName, family, tensors, isAdapter } = description;
  const metadata: GgufMetadata = new Map();
  function setText(key: string, ...choices: unknown[]): void {
    const text = choices.map((choice) => textsOf(choice).join(',')).find(Boolean);
    if (text) metadata.set(`general.${key}`, scalarValue('string', text));
  }

  const trueSize = { parameters: parameterCount(tensors), isAdapter };
  const savedId = typeof savedAs === 'string' && !TRAINERS_PATH.test(savedAs) ? savedAs : '';
  const implied = { ...nameFacts(sourceName, trueSize), ...nameFacts(savedId, trueSize) };
  const size = sizeLabel(tensors);
  const unnamed = isAdapter ? { name: `${family} LoRA` } : { name: `${family} ${size}`, size_label: size };
  const fallbacks: JsonObject = { ...unnamed, ...implied };
  for (const [key, cardKeys] of Object.entries(TEXT_KEYS)) {
    setText(key, ...cardKeys.map((each) => card[each]), fallbacks[key]);
  }

  for (const [key, cardKeys] of Object.entries(ORIGIN_KEYS)) {
    const stated = cardKeys.map((each) => card[each]).find(Boolean) ?? [];
    const entries = [stated].flat().slice(0, MAX_ORIGINS);
    if (entries.length > 0) metadata.set(`general.${key}.count`, scalarValue('uint32', entries.length));
    for (const [index, entry] of entries.entries()) {
      const fields = originFields(entry, trueSize);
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
export function originsOf(metadata: GgufMetadata, key: string): string[] {
  const entry = new RegExp(`^general\\.${key}\\.\\d+\\.`);
  const prefixes = new Set([...metadata.keys()].flatMap((each) => entry.exec(each) ?? []));
  return [...prefixes].flatMap((prefix) => {
    const url = metadataString(metadata, `${prefix}repo_url`);
    return HUB_REPOSITORY.exec(url ?? '')?.[1] ?? url ?? metadataString(metadata, `${prefix}name`) ?? [];
  });
}

/** What a GGUF says of itself, under the keys of a card. */
function frontMatterFrom(metadata: GgufMetadata): JsonObject {
  const card = new Map<string, string | string[]>();
  for (const [key, [cardKey]] of Object.entries(TEXT_KEYS)) {
    card.set(cardKey, metadataString(metadata, `general.${key}`) ?? '');
  }
  for (const [key, [cardKey]] of Object.entries(ORIGIN_KEYS)) card.set(cardKey, originsOf(metadata, key));
  for (const [key, { written }] of Object.entries(LIST_KEYS)) {
    const value = metadata.get(`general.${key}`);
    card.set(written, textsOf(value && plainValue(value)));
  }
  return Object.fromEntries([...card].filter(([, value]) => value.length > 0));
}

/** The front matter of a model's card, or what stands for it in a GGUF. */
export async function cardValuesOf(checkpoint: Checkpoint): Promise<JsonObject> {
  return checkpoint.dialect === 'gguf'
    ? frontMatterFrom(checkpoint.metadata)
    : (await readCard(checkpoint.folder)).values;
}

/** A README.md with nothing but front matter. Undefined for a GGUF that says nothing of itself. */
export async function cardText(metadata: GgufMetadata): Promise<string | undefined> {
  const stated = frontMatterFrom(metadata);
  if (Object.keys(stated).length === 0) return undefined;
  return `${await frontMatterText(stated)}\n`;
}
