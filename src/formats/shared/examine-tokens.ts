// Finds special tokens that no row of the embedding stands for. A model with such an end token never stops.
import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { jsonValue, metadataString } from '../../containers/gguf/values.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { counted } from '../../text/phrases.js';
import type { TokenizerFile } from '../../tokenizers/files.js';
import { type Finding, orFault } from './examine.js';

/** An image's token is replaced before the embedding, so it needs no row. */
const CONFIG_KEY = /^((forced_)?(bos|eos)|pad|sep|cls|unk|mask)_token_id$|^(begin_)?suppress_tokens$/;
const GGUF_KEY = /^tokenizer\.ggml\.(\w+_token_id|suppress_tokens)$/;
/** −1 says that there is no such token. Some writers stored it as a uint32. */
const NO_TOKEN: readonly unknown[] = [-1, 2 ** 32 - 1];

function strayIds(location: string, key: string, value: unknown, tokens: number): Finding[] {
  const isId = (id: unknown): boolean => typeof id === 'number' && Number.isInteger(id) && id >= 0 && id < tokens;
  const stray = [value ?? []].flat().filter((id) => !isId(id) && !NO_TOKEN.includes(id));
  if (stray.length === 0) return [];
  const found = `${location} has ${JSON.stringify(stray[0])} in ${key}, but the model has ${counted(tokens, 'token')}`;
  return [{ code: 'bad-token-id', message: `${found}. Set it to the id that the tokenizer gives that token.` }];
}

/** For config.json and generation_config.json. */
export function configIdFindings(values: JsonObject, location: string, tokens: number): Finding[] {
  return Object.entries(values).flatMap(([key, value]) => {
    if (key === 'text_config' && value) return configIdFindings(value as JsonObject, location, tokens);
    return CONFIG_KEY.test(key) ? strayIds(location, key, value, tokens) : [];
  });
}

export function ggufIdFindings(checkpoint: GgufCheckpoint, tokens: number): Finding[] {
  return [...checkpoint.metadata].flatMap(([key, value]) =>
    GGUF_KEY.test(key) ? strayIds(locationOf(checkpoint), key, jsonValue(value), tokens) : [],
  );
}

// Finds chat templates that are not Jinja, so that no runtime can start a chat with them.

interface ChatTemplate {
  readonly text: string;
  /** How a message names it. */
  readonly place: string;
  readonly file?: string;
}

const TESTS_WITH_ARGUMENT = 'divisibleby|sameas|equalto|greaterthan|lessthan|eq|ne|lt|le|gt|ge|in';

/** Jinja that transformers runs and the parser does not know, each with something that parses in its place. */
const STAND_INS: readonly (readonly [RegExp, string])[] = [
  [/(?<=\{[%{])\+|\+(?=%\})/g, ''],
  [/\{%-?\s*raw\s*-?%\}(?:(?!\{%-?\s*(?:end)?raw).)*\{%-?\s*endraw\s*-?%\}/gs, ''],
  [/(?<=\{%-?)\s*(with|block|autoescape)\b[^%]*(?=%\})/g, ' if true '],
  [/(?<=\{%-?)\s*end(with|block|autoescape)\b[^%]*(?=%\})/g, ' endif '],
  [/(?<=\{%-?)\s*print\b/g, ' set _ ='],
  [/(\brecursive|:)(?=\s*-?%\})/g, ''],
  [/\\[^{]|\P{ASCII}/gu, '_'],
  [/\b\d[\d_]*(\.\d+)?(e[+-]?\d+)?/gi, '1'],
  [/,\s*\)/g, ')'],
  [/(?<![\w\])])\(\s*\)/g, '[]'],
  [new RegExp(`\\bis\\s+(not\\s+)?(${TESTS_WITH_ARGUMENT})\\b`, 'g'), '=='],
];

const withStandIns = (text: string): string =>
  STAND_INS.reduce((changed, [pattern, standIn]) => changed.replace(pattern, standIn), text);

/** One template, a list of named ones, or an object of them. JSON that does not parse is another check's finding. */
function statedIn({ name, location, bytes }: TokenizerFile): ChatTemplate[] {
  const values = orFault(() => parseJsonObject(bytes, location));
  const stated = values instanceof Error ? undefined : values.chat_template;
  const entries = typeof stated === 'object' ? Object.values(stated ?? {}) : [stated];
  return entries.flatMap((entry) => {
    const text = isJsonObject(entry) ? entry.template : entry;
    return typeof text === 'string' ? [{ text, place: `The chat_template of ${location}`, file: name }] : [];
  });
}

export function folderTemplates(files: readonly TokenizerFile[]): ChatTemplate[] {
  return files.flatMap((file) => {
    const { name, location, bytes } = file;
    if (name.endsWith('.jinja')) return [{ text: decodeText(bytes), place: location, file: name }];
    return name === 'tokenizer_config.json' || name === 'chat_template.json' ? statedIn(file) : [];
  });
}

export function ggufTemplates(checkpoint: GgufCheckpoint): ChatTemplate[] {
  return [...checkpoint.metadata.keys()].flatMap((key) => {
    const text = /^tokenizer\.chat_template(\.|$)/.test(key) && metadataString(checkpoint.metadata, key);
    return text ? [{ text, place: `${key} of ${locationOf(checkpoint)}` }] : [];
  });
}

export async function templateFindings(templates: readonly ChatTemplate[]): Promise<Finding[]> {
  if (templates.length === 0) return [];
  const { Template } = await import('@huggingface/jinja');
  function syntaxFault(text: string): string | undefined {
    try {
      new Template(text);
      return undefined;
    } catch (error) {
      // The parser runs off the end of a block that is never closed.
      return error instanceof TypeError ? 'A block is not closed' : (error as Error).message.replace(/\.$/, '');
    }
  }
  return templates.flatMap(({ text, place, file }) => {
    const fault = syntaxFault(text) && syntaxFault(withStandIns(text));
    if (!fault) return [];
    const message = `${place} is not a valid Jinja template (${fault}), so no chat can start. Mend it, or take the original model's.`;
    return [{ code: 'bad-chat-template', message, ...(file && { file }) }];
  });
}
