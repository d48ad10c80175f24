// Reads a map file: its patterns, its YAML and its steps. Every fault names a line and a column.
import { RE2JS } from 're2js';
import { type Document, isMap, isNode, isScalar, isSeq, LineCounter, type Node, parseDocument, visit } from 'yaml';
import { z } from 'zod';
import { WeightsmithError } from '../../errors.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { nearest } from '../../text/nearest.js';
import { counted, groupDigits, listSome } from '../../text/phrases.js';
import { MAP_VERSION, mapOf, STEPS, type StepKind, type WrittenStep } from './schema.js';

// The patterns that choose tensors, and the new names that are made from what they capture.

export interface Pattern {
  readonly text: string;
  readonly groups: number;
  /** For a name that it covers: that name, and then each group's text. */
  match(name: string): readonly string[] | undefined;
}

export interface Template {
  /** Whether it has `$#`. */
  readonly isNumbered: boolean;
  fill(captures: readonly string[], number?: number): string;
}

type Fault = (message: string) => Error;

const PLAIN_NAME = /^(?:\w|\\\.)+$/;
/** Matching takes time in proportion to this, and `{1000}` makes a short pattern into a long program. */
const MAX_INSTRUCTIONS = 2000;
const REFERENCE = /(\$(?:\d+|\{\d+\}|[#$])?|\\.?)/;

function compiled(text: string, fault: Fault): RE2JS {
  try {
    return RE2JS.compile(text, RE2JS.DOTALL);
  } catch (error) {
    const cause = error instanceof Error ? error.message.replace(/^error parsing regexp: /, '') : String(error);
    const remedy = 'Write a regular expression without lookaround or backreferences; `.*` stands for any text.';
    throw fault(`the pattern ${text} is not valid (${cause}). ${remedy}`);
  }
}

/** It matches in time linear in the name, whatever the text. */
function compilePattern(text: string, fault: Fault): Pattern {
  if (PLAIN_NAME.test(text)) {
    const only = text.replaceAll('\\', '');
    return { text, groups: 0, match: (name) => (name === only ? [name] : undefined) };
  }
  const expression = compiled(text, fault);
  if (expression.programSize() > MAX_INSTRUCTIONS) throw fault(`the pattern ${text} repeats too much. Use + or *.`);
  const groups = expression.groupCount();
  function match(name: string): string[] | undefined {
    const matcher = expression.matcher(name);
    if (!matcher.matches()) return undefined;
    return Array.from({ length: groups + 1 }, (_, group) => matcher.group(group) ?? '');
  }
  return { text, groups, match };
}

/** Some of a new name: text, what a group captured, or a piece's number. */
type Piece = (captures: readonly string[], number?: number) => string | number | undefined;

function referenceOf(token: string, patterns: readonly Pattern[], fault: Fault): Piece {
  if (token === '$$') return () => '$';
  if (token === '$#') return (_, number) => number;
  if (!/^\$\{?\d/.test(token)) {
    throw fault(`${token} has no meaning in a new name. Write $1 for the first group, and dots as they are.`);
  }
  const group = Number(token.replace(/\D/g, ''));
  const short = patterns.find(({ groups }) => groups < group);
  if (!short) return (captures) => captures[group];
  const found = `${token} stands for a group, but the pattern ${short.text} has ${counted(short.groups, 'group')}.`;
  throw fault(`${found} Put round brackets around the part to keep.`);
}

/** A new name for tensors that any of `patterns` has matched. */
function compileTemplate(text: string, patterns: readonly Pattern[], fault: Fault): Template {
  const tokens = text.split(REFERENCE);
  const pieces = tokens.map((token, at): Piece => (at % 2 === 0 ? () => token : referenceOf(token, patterns, fault)));
  const fill: Template['fill'] = (captures, number) => pieces.map((piece) => piece(captures, number)).join('');
  return { isNumbered: tokens.includes('$#'), fill };
}

// YAML whose every value knows its line and column.

const MAX_CHARACTERS = 1_000_000;
const MAX_ALIASES = 100;

type Path = readonly PropertyKey[];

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

class MapDocument {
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

interface Compiled {
  readonly patterns: readonly Pattern[];
  /** Those under `to`. */
  readonly names: readonly Template[];
  /** Where it is in its file, or where one of its values is. */
  place(...path: Path): string;
  fault(message: string, ...path: Path): Error;
}

export type MapStep<Kind extends StepKind = StepKind> = {
  [Each in Kind]: Compiled & { readonly kind: Each; readonly written: WrittenStep<Each> };
}[Kind];

const KINDS = Object.keys(STEPS) as StepKind[];
const EXAMPLE = `A map has "version: ${MAP_VERSION}", and "steps:" with a list such as "- prefix: model."`;
const TYPE_WORDS: Readonly<Record<string, string>> = {
  string: 'text in single quotes',
  array: 'a list',
  int: 'a whole number',
  number: 'a whole number',
  boolean: 'true or false',
};

function expectation(issue: z.core.$ZodIssue): string {
  const unit = 'origin' in issue ? ({ string: ' characters', array: ' entries' }[String(issue.origin)] ?? '') : '';
  switch (issue.code) {
    case 'invalid_type':
      return TYPE_WORDS[issue.expected] ?? issue.expected;
    case 'invalid_value':
      return [...new Set(issue.values.map((value) => String(value).toLowerCase()))].join(' or ');
    case 'too_small':
      return unit === ' characters' ? 'some text' : `at least ${issue.minimum}${unit}`;
    case 'too_big':
      return `at most ${groupDigits(Number(issue.maximum))}${unit}`;
    default:
      return 'text in single quotes, or a list of such texts';
  }
}

function shown(value: unknown): string {
  if (value === null) return 'empty';
  if (typeof value === 'object') return Array.isArray(value) ? `a list of ${value.length}` : 'a set of keys';
  return typeof value === 'string' ? `"${value.slice(0, 60)}"` : String(value);
}

function checked<Schema extends z.ZodObject>(
  schema: Schema,
  value: unknown,
  document: MapDocument,
  path: Path,
): z.infer<Schema> {
  const { data, error } = schema.safeParse(value, { reportInput: true });
  if (!error) return data;
  // A mistyped key explains a missing one.
  const issue = error.issues.find(({ code }) => code === 'unrecognized_keys') ?? (error.issues[0] as z.core.$ZodIssue);
  if (issue.code === 'unrecognized_keys') {
    const [key = ''] = issue.keys;
    const known = Object.keys(schema.shape).filter((each) => each !== '$schema');
    const message = `${key} is not a key here. Did you mean ${nearest(key, known)}? The keys are ${listSome(known, 9)}.`;
    throw document.fault([...path, key], message, 'key');
  }
  const found = issue.input === undefined ? 'missing' : shown(issue.input);
  const message = `${String(issue.path[0])} is ${found}; expected ${expectation(issue)}.`;
  throw document.fault([...path, ...issue.path], message);
}

function kindOf(value: unknown, document: MapDocument, path: Path): StepKind {
  const keys = isJsonObject(value) ? Object.keys(value) : [];
  const [kind, second] = keys.filter((key): key is StepKind => Object.hasOwn(STEPS, key));
  if (second) {
    throw document.fault([...path, second], `this step has both ${kind} and ${second}. Begin each with a dash.`, 'key');
  }
  if (kind) return kind;
  const guess = keys[0] === undefined ? '' : ` Did you mean ${nearest(keys[0], KINDS)}?`;
  throw document.fault(path, `a step needs one of the keys ${listSome(KINDS, 9)}.${guess}`);
}

function checkNumbering(step: MapStep): void {
  const { names, fault } = step;
  const isNumbered = names.some((name) => name.isNumbered);
  if (step.kind !== 'split') {
    if (isNumbered) throw fault('$# is the number of a piece, which only split has.', 'to');
    return;
  }
  const { sizes, parts } = step.written;
  if (names.length === 1 && !isNumbered) throw fault('to needs a list of names, or one name with $# in it.', 'to');
  if (sizes && parts) throw fault('sizes and parts both say how to cut. Give only one.', 'parts');
  const pieces = sizes?.length ?? parts ?? names.length;
  if (names.length > 1 && pieces !== names.length) {
    throw fault(`there are ${pieces} pieces for ${names.length} names.`, sizes ? 'sizes' : 'parts');
  }
}

function compileStep(value: unknown, document: MapDocument, path: Path): MapStep {
  const kind = kindOf(value, document, path);
  const written = checked(STEPS[kind], value, document, path);
  const place: Compiled['place'] = (...inner) => document.place([...path, ...inner]);
  const fault: Compiled['fault'] = (message, ...inner) => document.fault([...path, ...inner], message);
  const textsOf = (key: string): string[] => [(written as JsonObject)[key] ?? []].flat() as string[];

  const patternKey = kind === 'prefix' ? 'match' : kind;
  const patterns = textsOf(patternKey).map((text, index) =>
    compilePattern(text, (message) => fault(message, patternKey, index)),
  );
  const names = (kind === 'cast' ? [] : textsOf('to')).map((text, index) =>
    compileTemplate(text, patterns, (message) => fault(message, 'to', index)),
  );
  const step = { kind, written, patterns, names, place, fault } as MapStep;
  checkNumbering(step);
  return step;
}

export function parseMap(text: string, name: string): MapStep[] {
  const document = new MapDocument(text, name);
  if (!isJsonObject(document.value)) throw document.fault([], `this is not a map. ${EXAMPLE}`);
  const { version } = document.value;
  if (typeof version === 'number' && version > MAP_VERSION) {
    const message = `this map has version ${version}, and ${MAP_VERSION} is read. Update weightsmith.`;
    throw document.fault(['version'], message);
  }
  const { steps } = checked(mapOf(z.unknown()), document.value, document, []);
  return steps.map((step, index) => compileStep(step, document, ['steps', index]));
}
