// A tokenizer's settings: tokenizer_config.json, the two older files that it replaced, and the chat templates.
import { z } from 'zod';
import { arrayValue, type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../text/json.js';
import {
  damaged,
  jinjaTemplates,
  type NamedTemplate,
  quote,
  readJson,
  type TokenizerFile,
  type TokenizerFiles,
} from './files.js';

const chatTemplateSchema = z.union(
  [z.string(), z.array(z.object({ name: z.string(), template: z.string() })), z.record(z.string(), z.string())],
  'expected a template, or a list of names and templates',
);

export const tokenEntrySchema = z.object({
  content: z.string(),
  special: z.boolean().nullish(),
  lstrip: z.boolean().nullish(),
  rstrip: z.boolean().nullish(),
  single_word: z.boolean().nullish(),
});

export type TokenEntry = z.infer<typeof tokenEntrySchema>;

export interface AddedToken extends TokenEntry {
  readonly id: number;
  readonly file: TokenizerFile;
}

const configSchema = z.looseObject({
  tokenizer_class: z.string().nullish(),
  add_bos_token: z.boolean().nullish(),
  add_eos_token: z.boolean().nullish(),
  add_prefix_space: z.boolean().nullish(),
  added_tokens_decoder: z.record(z.string().regex(/^\d+$/), tokenEntrySchema).nullish(),
  chat_template: chatTemplateSchema.nullish(),
});

export interface Settings {
  readonly config: z.infer<typeof configSchema>;
  /** Without the "Fast" suffix. */
  readonly className: string | undefined;
  /** From added_tokens.json, then added_tokens_decoder; a later one replaces an earlier one of its id. */
  readonly addedTokens: readonly AddedToken[];
  /** The token of each role that has one, by keys such as "bos_token". */
  readonly namedTokens: ReadonlyMap<string, string>;
  /** Those, and the special tokens that have no role. */
  readonly specialTexts: ReadonlySet<string>;
}

/** The roles in the order in which transformers gives ids to tokens that have none yet. */
const ROLE_KEYS = ['bos_token', 'eos_token', 'unk_token', 'sep_token', 'pad_token', 'cls_token', 'mask_token'];

/** A token is its text, or an object with the text as `content`. */
function tokenText(value: unknown): string | undefined {
  const text = isJsonObject(value) ? value.content : value;
  return typeof text === 'string' && text !== '' ? text : undefined;
}

function readNamedTokens(stated: JsonObject): Map<string, string> {
  const named = new Map<string, string>();
  for (const key of [...ROLE_KEYS, ...Object.keys(stated).filter((name) => name.endsWith('_token'))]) {
    const text = tokenText(stated[key]);
    if (text !== undefined) named.set(key, text);
  }
  return named;
}

/** Not through zod, whose records drop a key named `__proto__`. */
function readAddedTokensJson(file: TokenizerFile): AddedToken[] {
  return Object.entries(parseJsonObject(file.bytes, file.location)).map(([content, id]) => {
    if (typeof id === 'number' && Number.isInteger(id) && id >= 0) return { id, content, file };
    throw damaged(file, `does not give the token ${quote(content)} a whole number as its id`);
  });
}

export function readSettings(files: TokenizerFiles): Settings {
  const configFile = files.get('tokenizer_config.json');
  const mapFile = files.get('special_tokens_map.json');
  const addedFile = files.get('added_tokens.json');
  const config = configFile ? readJson(configFile, configSchema) : {};
  const tokenMap = mapFile ? parseJsonObject(mapFile.bytes, mapFile.location) : {};

  const addedTokens = addedFile ? readAddedTokensJson(addedFile) : [];
  for (const [id, entry] of Object.entries(config.added_tokens_decoder ?? {})) {
    addedTokens.push({ ...entry, id: Number(id), file: configFile as TokenizerFile });
  }
  // transformers lets special_tokens_map.json win only over a config from before added_tokens_decoder.
  const stated = config.added_tokens_decoder ? { ...tokenMap, ...config } : { ...config, ...tokenMap };
  const namedTokens = readNamedTokens(stated);
  const withoutRole = [stated.additional_special_tokens, stated.extra_special_tokens]
    .flatMap((group) => (typeof group === 'object' && group !== null ? Object.values(group) : []))
    .flatMap((value) => tokenText(value) ?? []);
  return {
    config,
    className: config.tokenizer_class?.replace(/Fast$/, ''),
    addedTokens,
    namedTokens,
    specialTexts: new Set([...namedTokens.values(), ...withoutRole]),
  };
}

type StatedTemplates = z.infer<typeof chatTemplateSchema> | null | undefined;

const DEFAULT_NAME = 'default';

function namedTemplates(stated: StatedTemplates): NamedTemplate[] {
  if (typeof stated === 'string') return [[DEFAULT_NAME, stated]];
  if (Array.isArray(stated)) return stated.map(({ name, template }) => [name, template]);
  return Object.entries(stated ?? {});
}

/** The .jinja files win, as in transformers. chat_template.json is a processor's, so it comes last. */
function chooseTemplates(files: TokenizerFiles, inConfig: StatedTemplates): NamedTemplate[] {
  const templates = [jinjaTemplates(files), namedTemplates(inConfig)].find((found) => found.length > 0);
  const processorFile = files.get('chat_template.json');
  if (templates || !processorFile) return templates ?? [];
  const processor = readJson(processorFile, z.object({ chat_template: chatTemplateSchema.nullish() }));
  return namedTemplates(processor.chat_template);
}

export function chatTemplateMetadata(files: TokenizerFiles, inConfig: StatedTemplates): GgufMetadata {
  const metadata: GgufMetadata = new Map();
  const otherNames = new Set<string>();
  for (const [statedName, template] of chooseTemplates(files, inConfig)) {
    const name = statedName.replace(/[^A-Za-z0-9]/gu, '_');
    if (name !== DEFAULT_NAME) otherNames.add(name);
    const key = name === DEFAULT_NAME ? 'tokenizer.chat_template' : `tokenizer.chat_template.${name}`;
    metadata.set(key, scalarValue('string', template));
  }
  if (otherNames.size > 0) metadata.set('tokenizer.chat_templates', arrayValue('string', [...otherNames]));
  return metadata;
}
