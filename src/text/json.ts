// Reads JSON files as Python writes them, and words their faults for the user.
import { WeightsmithError } from '../errors.js';
import { decodeText, isLfsPointer, lfsPointerError } from './decode.js';
import { checkJsonLimits, endOfString } from './limits.js';

export type JsonObject = Readonly<Record<string, unknown>>;

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Strings, brackets and bare words, each with the place where it ends. */
export function* jsonTokens(text: string): Generator<{ token: string; end: number }> {
  const start = /["{}[\]]|[^\s,:{}[\]"]+/g;
  for (let match = start.exec(text); match; match = start.exec(text)) {
    if (match[0] === '"') start.lastIndex = endOfString(text, match.index);
    yield { token: text.slice(match.index, start.lastIndex), end: start.lastIndex };
  }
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
      const message = `${location} is not valid JSON${line} (${cause}). Mend it, or download it again.`;
      throw new WeightsmithError('bad-json', message);
    }
  }
}

/** Parses a JSON file whose top level must be an object. */
export function parseJsonObject(bytes: Uint8Array, location: string): JsonObject {
  if (isLfsPointer(bytes)) throw lfsPointerError([location]);
  const text = decodeText(bytes);
  checkJsonLimits(text, location);
  return parseJsonText(text, location);
}

/** For text that has been held to limits. */
export function parseJsonText(text: string, location: string): JsonObject {
  const value = parse(text, location);
  if (!isJsonObject(value)) {
    throw new WeightsmithError('bad-json', `${location} does not hold a JSON object. Check that it is the right file.`);
  }
  return value;
}
