// Writes JSON a piece at a time. A receipt or a result has an entry for each tensor, and may be hundreds of MB of text.

const PIECE_CHARACTERS = 2 ** 16;
/** A list or object with fewer values is left to JSON.stringify. */
const FEW_VALUES = 1000;

/** Counts down from `budget`, and stops at zero. */
function budgetAfter(value: unknown, budget: number): number {
  let left = budget - 1;
  if (typeof value !== 'object' || value === null) return left;
  for (const member of Array.isArray(value) ? value : Object.values(value)) {
    if (left <= 0) break;
    left = budgetAfter(member, left);
  }
  return left;
}

/** `newLine` begins a line at the value's own depth. */
function* fragmentsOf(value: unknown, indent: string, newLine: string): Generator<string> {
  if (budgetAfter(value, FEW_VALUES) > 0) {
    yield (JSON.stringify(value, null, indent) ?? 'null').replaceAll('\n', newLine);
    return;
  }
  const isList = Array.isArray(value);
  const inner = newLine + indent;
  let isEmpty = true;
  yield isList ? '[' : '{';
  for (const [key, member] of isList ? value.entries() : Object.entries(value as object)) {
    if (member === undefined && !isList) continue;
    const label = isList ? '' : JSON.stringify(key) + (indent ? ': ' : ':');
    yield (isEmpty ? inner : `,${inner}`) + label;
    yield* fragmentsOf(member, indent, inner);
    isEmpty = false;
  }
  yield (isEmpty ? '' : newLine) + (isList ? ']' : '}');
}

function* gathered(fragments: Iterable<string>, ending = ''): Generator<string> {
  let piece = '';
  for (const fragment of fragments) {
    piece += fragment;
    if (piece.length < PIECE_CHARACTERS) continue;
    yield piece;
    piece = '';
  }
  yield piece + ending;
}

/** For plain data, the text of `JSON.stringify(value, null, indent)` and a line end. No piece ends within a string. */
export function jsonPieces(value: unknown, indent = 2): Generator<string> {
  return gathered(fragmentsOf(value, ' '.repeat(indent), indent > 0 ? '\n' : ''), '\n');
}

/** In UTF-8. The text is never held whole. */
export function bytesOfPieces(fragments: Iterable<string>): Buffer {
  return Buffer.concat(Array.from(gathered(fragments), (piece) => Buffer.from(piece)));
}
