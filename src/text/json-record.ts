// Reads a record, such as a receipt or an audit, without holding its text. The text is cut just after an opening bracket.
// Each piece is made a whole document, by closing what is open there and opening it again in the next:
//
//   {"a": [1, {"b": 2}]}   becomes   {"a": [1, {}]}   and   {"a": [{"b": 2}]}
//
// So JSON.parse still judges every character, and the results are joined along the brackets that were open.
import { isLfsPointer, lfsPointerError, streamDecoderFor } from './decode.js';
import { type JsonObject, parseJsonText } from './json.js';
import { limitExceeded, MAX_ENTRIES, MAX_RECEIPT_DEPTH, MAX_WHOLE_BYTES } from './limits.js';

/** The receipt of a million tensors has about 500 MB, and 15 to 25 million values. */
const MAX_RECORD_BYTES = 2_000_000_000;
const MAX_RECORD_VALUES = 40_000_000;
const PIECE_CHARACTERS = 2 ** 18;
/** How much to read at a time. */
export const RECORD_CHUNK_BYTES = 4 * 2 ** 20;

const code = (character: string): number => character.charCodeAt(0);
const [QUOTE, BACKSLASH, COMMA] = [code('"'), code('\\'), code(',')];
const [OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST] = [code('{'), code('}'), code('['), code(']')];

function checkRecordBytes(bytes: number, location: string, remedy?: string): void {
  if (bytes > MAX_RECORD_BYTES) throw limitExceeded(location, MAX_RECORD_BYTES, 'bytes', remedy);
}

interface Piece {
  readonly text: string;
  /** What was open where it begins: each bracket with its key, as in `"files": [`. */
  readonly reopened: readonly string[];
}

/** Cuts a record's text, and holds it to the limits. */
class RecordCutter {
  readonly #location: string;
  readonly #remedy: string | undefined;
  readonly #open: { readonly lead: string; entries: number }[] = [];
  #reopened: readonly string[] = [];
  /** Since the last cut. */
  #text = '';
  #scanned = 0;
  #memberStart = 0;
  #isInString = false;
  #values = 0;

  constructor(location: string, remedy?: string) {
    this.#location = location;
    this.#remedy = remedy;
  }

  /** Gives the pieces that this text completes. */
  add(more: string): Piece[] {
    const text = this.#text + more;
    const open = this.#open;
    const pieces: Piece[] = [];
    let [start, at] = [0, this.#scanned];
    for (; at < text.length; at++) {
      const character = text.charCodeAt(at);
      if (character === QUOTE) {
        this.#isInString = !this.#isInString;
      } else if (this.#isInString) {
        if (character === BACKSLASH) at++;
      } else if (character === COMMA) {
        this.#beginMember(at + 1);
      } else if (character === OPEN_OBJECT || character === OPEN_LIST) {
        open.push({ lead: text.slice(this.#memberStart, at + 1), entries: 0 });
        this.#check(open.length, MAX_RECEIPT_DEPTH, 'levels of nesting');
        this.#beginMember(at + 1);
        if (at - start < PIECE_CHARACTERS) continue;
        pieces.push(this.#cut(text.slice(start, at + 1)));
        start = at + 1;
      } else if (character === CLOSE_OBJECT || character === CLOSE_LIST) {
        open.pop();
      }
    }
    this.#text = text.slice(start);
    this.#scanned = at - start;
    this.#memberStart -= start;
    this.#check(
      this.#reopened.reduce((sum, lead) => sum + lead.length, this.#text.length),
      MAX_WHOLE_BYTES,
      'characters between brackets',
    );
    return pieces;
  }

  last(): Piece {
    return { text: this.#reopened.join('') + this.#text, reopened: this.#reopened };
  }

  #beginMember(at: number): void {
    this.#memberStart = at;
    this.#check(++this.#values, MAX_RECORD_VALUES, 'JSON values');
    const innermost = this.#open.at(-1);
    if (innermost) this.#check(++innermost.entries, MAX_ENTRIES, 'entries in one JSON list or object');
  }

  #cut(text: string): Piece {
    const reopened = this.#reopened;
    this.#reopened = this.#open.map(({ lead }) => lead.trimStart());
    const closing = this.#reopened.map((lead) => (lead.endsWith('[') ? ']' : '}')).reverse();
    return { text: reopened.join('') + text + closing.join(''), reopened };
  }

  #check(count: number, limit: number, what: string): void {
    if (count > limit) throw limitExceeded(this.#location, limit, what, this.#remedy);
  }
}

/** The bytes of a record that is being written. It fails where reading them would. */
export function* readableRecord(pieces: Iterable<string>, location: string, remedy: string): Generator<Uint8Array> {
  const cutter = new RecordCutter(location, remedy);
  let size = 0;
  for (const piece of pieces) {
    const bytes = Buffer.from(piece);
    size += bytes.length;
    checkRecordBytes(size, location, remedy);
    cutter.add(piece);
    yield bytes;
  }
}

type Members = Record<string, unknown>;

const isContainer = (value: unknown): value is Members => typeof value === 'object' && value !== null;

/** Adds a piece's members to those before it. `leads` are of the containers within that the cut went through. */
function joined(before: unknown, piece: unknown, [lead, ...deeper]: readonly string[]): unknown {
  // Of two members with one key, the later counts.
  if (!isContainer(before) || !isContainer(piece) || Array.isArray(before) !== Array.isArray(piece)) return piece;
  if (Array.isArray(before) && Array.isArray(piece)) {
    // A list that was cut ends in a bracket or is empty, so it is no shared shape.
    if (before.length === 0) return piece;
    if (lead !== undefined) piece[0] = joined(before.pop(), piece[0], deeper);
    for (const item of piece) before.push(item);
    return before;
  }
  const cutKey: string | undefined = lead && JSON.parse(lead.slice(0, lead.lastIndexOf(':')));
  for (const [key, member] of Object.entries(piece)) {
    const value = key === cutKey ? joined(before[key], member, deeper) : member;
    // A key may be `__proto__`.
    Object.defineProperty(before, key, { value, writable: true, enumerable: true, configurable: true });
  }
  return before;
}

/** Keeps one of each string and each shape in a piece, which saves a third of a receipt's memory. */
function shareRepeats(container: Members, seen: Map<string, string>, shapes: Map<string, unknown>): void {
  const one = <Value>(known: Map<string, Value>, key: string, value: Value): Value => {
    if (!known.has(key)) known.set(key, value);
    return known.get(key) as Value;
  };
  for (const key of Object.keys(container)) {
    const value = container[key];
    if (typeof value === 'string') container[key] = one(seen, value, value);
    else if (isShape(value)) container[key] = one(shapes, value.join(), value);
    else if (isContainer(value)) shareRepeats(value, seen, shapes);
  }
}

const isShape = (value: unknown): value is number[] =>
  Array.isArray(value) && value.length > 0 && value.every((size) => Number.isSafeInteger(size) && size > 0);

/** Takes a file's bytes in order. Its top level must be an object. */
export class RecordParser {
  readonly #location: string;
  readonly #cutter: RecordCutter;
  #decoder: InstanceType<typeof TextDecoder> | undefined;
  #record: JsonObject | undefined;

  constructor(location: string, bytes: number) {
    checkRecordBytes(bytes, location);
    this.#location = location;
    this.#cutter = new RecordCutter(location);
  }

  add(bytes: Uint8Array): void {
    if (!this.#decoder && isLfsPointer(bytes)) throw lfsPointerError([this.#location]);
    this.#decoder ??= streamDecoderFor(bytes);
    for (let at = 0; at < bytes.length; at += PIECE_CHARACTERS) {
      const text = this.#decoder.decode(bytes.subarray(at, at + PIECE_CHARACTERS), { stream: true });
      for (const piece of this.#cutter.add(text)) this.#take(piece);
    }
  }

  finish(): JsonObject {
    for (const piece of this.#cutter.add(this.#decoder?.decode() ?? '')) this.#take(piece);
    return this.#take(this.#cutter.last());
  }

  #take({ text, reopened }: Piece): JsonObject {
    // A fault's line and position count from the start of the piece.
    const piece = parseJsonText(text, this.#record ? `A later part of ${this.#location}` : this.#location);
    shareRepeats(piece, new Map(), new Map());
    this.#record = joined(this.#record, piece, reopened.slice(1)) as JsonObject;
    return this.#record;
  }
}
