// The error for input that is past one of our limits, the limits on JSON, and the sizes that a user sets as limits.
// docs/reference/limits.md lists all of ours.
import { WeightsmithError } from '../errors.js';
import { groupDigits } from './phrases.js';

/** `what` is a plural: "tensors". */
export function limitExceeded(
  location: string,
  limit: number,
  what: string,
  remedy = 'It is probably damaged: download or export it again.',
): WeightsmithError {
  const message = `${location} is past the limit of ${groupDigits(limit)} ${what}. ${remedy}`;
  return new WeightsmithError('limit-exceeded', message);
}

export const FEWER_TENSORS = 'Work on some of the tensors at a time.';

/** Of a file that is read whole. The largest tokenizers are near 35 MB. */
export const MAX_WHOLE_BYTES = 100_000_000;
const MAX_DEPTH = 100;
/** Each edit of a file in place puts its last receipt one level deeper. */
export const MAX_RECEIPT_DEPTH = 1000;
/** A header with a million tensors has about nine million, and the largest tokenizers two million. */
const MAX_VALUES = 16_000_000;
/** V8 all but stops on an object with 2^23 keys. */
export const MAX_ENTRIES = 2_000_000;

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

/**
 * Refuses a text that is too much to parse, valid or not: JSON.parse takes up to twenty times its size in memory, and
 * whatever walks the result recurses. Gives the number of entries at the top level.
 */
export function checkJsonLimits(text: string, location: string, remedy?: string): number {
  const outerEntries: number[] = [];
  let entries = 0;
  let values = 0;
  for (let at = 0; at < text.length; at++) {
    const character = text.charCodeAt(at);
    if (character === QUOTE) {
      at = endOfString(text, at) - 1;
    } else if (character === COMMA) {
      if (++entries > MAX_ENTRIES)
        throw limitExceeded(location, MAX_ENTRIES, 'entries in one JSON list or object', remedy);
      values++;
    } else if (character === OPEN_OBJECT || character === OPEN_LIST) {
      if (outerEntries.push(entries) > MAX_DEPTH) throw limitExceeded(location, MAX_DEPTH, 'levels of nesting', remedy);
      entries = 1;
      values++;
    } else if (character === CLOSE_OBJECT || character === CLOSE_LIST) {
      if (outerEntries.length <= 1) break;
      entries = outerEntries.pop() as number;
    }
    if (values > MAX_VALUES) throw limitExceeded(location, MAX_VALUES, 'JSON values', remedy);
  }
  return entries;
}

const SIZE = /^(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(i)?)?b?$/i;

/** `5GB` and `5G` are decimal, `5GiB` is binary, and a bare number is bytes. */
export function parseSize(text: string, flag: string): number {
  const [, number, prefix, binary] = SIZE.exec(text.trim()) ?? [];
  const power = prefix === undefined ? 0 : 'kmgt'.indexOf(prefix.toLowerCase()) + 1;
  const bytes = Math.round(Number(number) * (binary ? 1024 : 1000) ** power);
  if (bytes >= 1 && Number.isSafeInteger(bytes)) return bytes;
  throw new WeightsmithError('usage', `${flag} takes a size such as 5GB, 512MiB or a number of bytes, not "${text}".`);
}
