// The checks of a tokenizer that are the same in every format: the ids of its special tokens, and its chat templates.
import { counted } from '../../text/phrases.js';
import type { Finding } from './examine-findings.js';

/** −1 says that there is no such token. Some writers stored it as a uint32. */
const NO_TOKEN: readonly unknown[] = [-1, 2 ** 32 - 1];

/** Finds special tokens that no row of the embedding stands for. A model with such an end token never stops. */
export function strayIds(location: string, key: string, value: unknown, tokens: number): Finding[] {
  const isId = (id: unknown): boolean => typeof id === 'number' && Number.isInteger(id) && id >= 0 && id < tokens;
  const stray = [value ?? []].flat().filter((id) => !isId(id) && !NO_TOKEN.includes(id));
  if (stray.length === 0) return [];
  const found = `${location} has ${JSON.stringify(stray[0])} in ${key}, but the model has ${counted(tokens, 'token')}`;
  return [{ code: 'bad-token-id', message: `${found}. Set it to the id that the tokenizer gives that token.` }];
}

export interface ChatTemplate {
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

/** Finds chat templates that are not Jinja, so that no runtime can start a chat with them. */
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
