// Between a model card's front matter and a GGUF's `general.*` keys, which are those of llama.cpp's converter.
import {
  arrayValue,
  type GgufMetadata,
  metadataString,
  plainValue,
  scalarValue,
} from '../../containers/gguf/values.js';
import type { TensorInfo } from '../../containers/stored-tensor.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { nameFacts, parameterCount, sizeLabel } from './model-id.js';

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
