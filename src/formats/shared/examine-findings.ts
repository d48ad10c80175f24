// What a check finds, how an error that would stop another job becomes a finding, and the checks of a tokenizer that
// are the same in every format: the ids of its special tokens, and its chat templates.

import { type ErrorCode, isRefusal, orFault, WeightsmithError } from '../../errors.js';
import type { Folder } from '../../io/source.js';
import { counted } from '../../text/phrases.js';

/** A fault in the model. */
export interface Finding {
  readonly code: string;
  readonly message: string;
  /** Relative to the model's folder. */
  readonly file?: string;
  readonly tensor?: string;
}

/** What one check did. */
export interface Outcome {
  /** For people: what was checked, or why nothing was. */
  readonly detail: string;
  readonly findings: readonly Finding[];
  readonly isSkipped?: boolean;
}

export const skipped = (detail: string): Outcome => ({ detail, findings: [], isSkipped: true });

export const doesNotOpen = skipped('the model does not open');

export const noTensorMap = (architecture = ''): string => `there is no table for the architecture "${architecture}"`;

export function missingFile(folder: Folder, name: string, code = 'missing-file'): Finding {
  return { code, message: `${folder.location} lacks ${name}. Finish the download, or copy it again.`, file: name };
}

/** These say nothing of the model's health. */
const NOT_FAULTS: readonly ErrorCode[] = ['usage', 'access-denied', 'unsupported'];

export function isFault(error: unknown): error is WeightsmithError {
  return isRefusal(error) && !NOT_FAULTS.includes(error.code);
}

/** What another job would stop at is a finding here. Any other error is thrown again. */
export function findingOf(error: unknown, place: Pick<Finding, 'file' | 'tensor'> = {}): Finding {
  if (!isFault(error)) throw error;
  return { code: error.code, message: error.message, ...place };
}

export function faultsFoundBy(check: () => unknown, place: Pick<Finding, 'file' | 'tensor'>): Finding[] {
  const fault = orFault(check);
  return fault instanceof WeightsmithError ? [findingOf(fault, place)] : [];
}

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
    const withStandIns = () =>
      STAND_INS.reduce((changed, [pattern, standIn]) => changed.replace(pattern, standIn), text);
    const fault = syntaxFault(text) && syntaxFault(withStandIns());
    if (!fault) return [];
    const message = `${place} is not a valid Jinja template (${fault}), so no chat can start. Mend it, or take the original model's.`;
    return [{ code: 'bad-chat-template', message, ...(file && { file }) }];
  });
}
