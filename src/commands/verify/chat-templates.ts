// Finds chat templates that are not Jinja, so that no runtime can start a chat with them.
import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { metadataString } from '../../containers/gguf/values.js';
import { decodeText } from '../../text/decode.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import type { TokenizerFile } from '../../tokenizers/files.js';
import { orFault } from '../diff/tables.js';
import type { Finding } from './outcome.js';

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
