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

/** For plain data, the text of `JSON.stringify(value, null, indent)` and a line end. No piece ends within a string. */
export function* jsonPieces(value: unknown, indent = 2): Generator<string> {
  let piece = '';
  for (const fragment of fragmentsOf(value, ' '.repeat(indent), indent > 0 ? '\n' : '')) {
    piece += fragment;
    if (piece.length < PIECE_CHARACTERS) continue;
    yield piece;
    piece = '';
  }
  yield `${piece}\n`;
}

/** The size in UTF-8 of a text that is never held whole. */
export function sizeOfPieces(pieces: Iterable<string>): number {
  let bytes = 0;
  for (const piece of pieces) bytes += Buffer.byteLength(piece);
  return bytes;
}

/** Writes such a text into a buffer that has room for it. */
export function writePieces(pieces: Iterable<string>, target: Buffer, start = 0): Buffer {
  let at = start;
  for (const piece of pieces) at += target.write(piece, at);
  return target;
}
