// YAML whose every value knows its line and column.
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, type Node, parseDocument, visit } from 'yaml';
import { WeightsmithError } from '../../errors.js';
import { groupDigits } from '../../text/phrases.js';

const MAX_CHARACTERS = 1_000_000;
const MAX_ALIASES = 100;

export type Path = readonly PropertyKey[];

const QUOTING = 'Put each pattern in single quotes.';
const PLAIN_SPACES = 'It has no-break spaces, as text from a web page may. Make them plain ones.';
/** By the YAML reader's error code. Patterns are full of characters that mean something in YAML. */
const REMEDIES: Readonly<Record<string, string>> = {
  BAD_DQ_ESCAPE: QUOTING,
  BAD_SCALAR_START: QUOTING,
  UNEXPECTED_TOKEN: QUOTING,
  TAB_AS_INDENT: 'Indent with spaces.',
  MULTIPLE_DOCS: 'Remove the second --- line.',
};

function entryOf(node: unknown, key: PropertyKey): { key?: unknown; value: unknown } | undefined {
  if (isSeq(node)) return { value: node.items[Number(key)] };
  return isMap(node) ? node.items.find((pair) => isScalar(pair.key) && String(pair.key.value) === key) : undefined;
}

export class MapDocument {
  readonly value: unknown;
  readonly #name: string;
  readonly #lines = new LineCounter();
  readonly #document: Document;

  constructor(text: string, name: string) {
    this.#name = name;
    if (text.length > MAX_CHARACTERS) {
      const message = `${name} has more than ${groupDigits(MAX_CHARACTERS)} characters, the limit for a map.`;
      throw new WeightsmithError('limit-exceeded', `${message} Check that it is the right file.`);
    }
    // The reader's own search for repeated keys takes quadratic time.
    const options = { lineCounter: this.#lines, prettyErrors: false, uniqueKeys: false, logLevel: 'error' } as const;
    this.#document = parseDocument(text.replace(/\r\n?/g, '\n'), options);
    const [error] = [...this.#document.errors, ...this.#document.warnings];
    if (error) {
      const cause = error.code === 'MULTIPLE_DOCS' ? 'it has several documents' : error.message.slice(0, 200);
      const remedy = REMEDIES[error.code] ?? (text.includes('\u00a0') ? PLAIN_SPACES : 'Mend it.');
      throw this.#faultAt(error.pos[0], `this is not valid YAML (${cause}). ${remedy}`);
    }
    this.value = this.#plainValue();
  }

  /** "port.yaml, line 3, column 5", for the value at a path or its key, or for the nearest thing that is there. */
  place(path: Path, part: 'key' | 'value' = 'value'): string {
    let node: unknown = this.#document.contents;
    for (const [depth, key] of path.entries()) {
      const next = entryOf(node, key)?.[depth === path.length - 1 ? part : 'value'];
      if (!isNode(next)) break;
      node = next;
    }
    return this.#placeAt(isNode(node) ? (node.range?.[0] ?? 0) : 0);
  }

  fault(path: Path, message: string, part?: 'key'): WeightsmithError {
    return new WeightsmithError('bad-map', `${this.place(path, part)}: ${message}`);
  }

  #placeAt(offset: number): string {
    const { line, col } = this.#lines.linePos(offset);
    return `${this.#name}, line ${Math.max(line, 1)}, column ${Math.max(col, 1)}`;
  }

  #faultAt(offset: number | undefined, message: string): WeightsmithError {
    return new WeightsmithError('bad-map', `${this.#placeAt(offset ?? 0)}: ${message}`);
  }

  #plainValue(): unknown {
    const aliases: Node[] = [];
    visit(this.#document, {
      Alias: (_, alias) => {
        const fault = (message: string): WeightsmithError => this.#faultAt(alias.range?.[0], message);
        if (aliases.push(alias) > MAX_ALIASES) throw fault(`a map may have ${MAX_ALIASES} aliases at most.`);
        if (alias.resolve(this.#document)) return;
        throw fault(`*${alias.source} names no anchor. ${QUOTING} In a pattern, .* stands for any text.`);
      },
      Map: (_, { items }) => {
        const seen = new Set<unknown>();
        for (const key of items.map((pair) => pair.key).filter(isScalar)) {
          if (seen.has(key.value)) throw this.#faultAt(key.range?.[0], `${key.value} is given twice. Remove one.`);
          seen.add(key.value);
        }
      },
    });
    try {
      return this.#document.toJS({ maxAliasCount: MAX_ALIASES + 1 });
    } catch (error) {
      if (!(error instanceof ReferenceError)) throw error;
      throw this.#faultAt(aliases.at(-1)?.range?.[0], `aliases repeat a value more than ${MAX_ALIASES} times.`);
    }
  }
}
