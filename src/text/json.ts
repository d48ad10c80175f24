import { WeightsmithError } from '../errors.js';
import { decodeText, isLfsPointer, lfsPointerError } from './decode.js';
import { jsonTokens } from './json-document.js';
import { limitExceeded } from './phrases.js';

// JSON.parse takes up to twenty times a text's size in memory, and whatever walks its result recurses.

const MAX_DEPTH = 100;
/** Each edit of a file in place puts its last receipt one level deeper. */
export const MAX_RECEIPT_DEPTH = 1000;
/** A header with a million tensors has about nine million, and the largest tokenizers two million. */
const MAX_VALUES = 16_000_000;
/** V8 all but stops on an object with 2^23 keys. */
const MAX_ENTRIES = 2_000_000;

const code = (character: string): number => character.charCodeAt(0);
const [QUOTE, BACKSLASH, COMMA] = [code('"'), code('\\'), code(',')];
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST] = [code('{'), code('}'), code('['), code(']')];

/** The place after the string that opens at `start`. A regular expression would overflow on many escapes. */
export function endOfString(text: string, start: number): number {
  for (let at = start + 1; at < text.length; at++) {
    const character = text.charCodeAt(at);
    if (character === QUOTE) return at + 1;
    if (character === BACKSLASH) at++;
  }
  return text.length;
}

/** Refuses a text that is too much to parse, valid or not. Gives the number of entries at its top level. */
export function checkJsonLimits(text: string, location: string, maxDepth = MAX_DEPTH): number {
  const outerEntries: number[] = [];
  let entries = 0;
  let values = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text.charCodeAt(at);
    if (character === QUOTE) {
      at = endOfString(text, at) - 1;
    } else if (character === COMMA) {
      if (++entries > MAX_ENTRIES) throw limitExceeded(location, MAX_ENTRIES, 'entries in one JSON list or object');
      values++;
    } else if (character === OPEN_OBJECT || character === OPEN_LIST) {
      if (outerEntries.push(entries) > maxDepth) throw limitExceeded(location, maxDepth, 'levels of nesting');
      entries = 1;
      values++;
    } else if (character === CLOSE_OBJECT || character === CLOSE_LIST) {
      if (outerEntries.length <= 1) break;
      entries = outerEntries.pop() as number;
    }
    if (values > MAX_VALUES) throw limitExceeded(location, MAX_VALUES, 'JSON values');
  }
  return entries;
}

export type JsonObject = Readonly<Record<string, unknown>>;

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

const NON_FINITE_WORDS = ['NaN', 'Infinity', '-Infinity'];
const NON_FINITE_MARK = '\u0000non-finite:';

/** Python writes NaN, Infinity and -Infinity bare, which JSON does not allow. They are values, never keys. */
function parsePythonJson(text: string): unknown {
  const colon = /\s*:/y;
  let marked = '';
  let copied = 0;
  for (const { token, end } of jsonTokens(text)) {
    colon.lastIndex = end;
    if (!NON_FINITE_WORDS.includes(token) || colon.test(text)) continue;
    marked += text.slice(copied, end - token.length) + JSON.stringify(NON_FINITE_MARK + token);
    copied = end;
  }
  return JSON.parse(marked + text.slice(copied), (_key, value: unknown) => {
    const isMarked = typeof value === 'string' && value.startsWith(NON_FINITE_MARK);
    return isMarked ? Number(value.slice(NON_FINITE_MARK.length)) : value;
  });
}

function parse(text: string, location: string): unknown {
  try {
    return JSON.parse(text);
  } catch (strictError) {
    try {
      return parsePythonJson(text);
    } catch {
      const position = /position (\d+)/.exec(String(strictError))?.[1];
      const line = position === undefined ? '' : ` at line ${text.slice(0, Number(position)).split('\n').length}`;
      const cause = strictError instanceof Error ? strictError.message : String(strictError);
      throw new WeightsmithError(
        'bad-json',
        `${location} is not valid JSON${line} (${cause}). Mend it, or download it again.`,
      );
    }
  }
}

/** Parses a JSON file whose top level must be an object. */
export function parseJsonObject(bytes: Uint8Array, location: string, maxDepth?: number): JsonObject {
  if (isLfsPointer(bytes)) throw lfsPointerError([location]);
  const text = decodeText(bytes);
  checkJsonLimits(text, location, maxDepth);
  const value = parse(text, location);
  if (!isJsonObject(value)) {
    throw new WeightsmithError('bad-json', `${location} does not hold a JSON object. Check that it is the right file.`);
  }
  return value;
}
