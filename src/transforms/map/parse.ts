import { z } from 'zod';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { nearest } from '../../text/nearest.js';
import { groupDigits, listSome } from '../../text/phrases.js';
import { MapDocument, type Path } from './document.js';
import { compilePattern, compileTemplate, type Pattern, type Template } from './patterns.js';
import { MAP_VERSION, mapOf, STEPS, type StepKind, type WrittenStep } from './schema.js';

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

interface TensorMap {
  /** Its file's name. */
  readonly name: string;
  readonly steps: readonly MapStep[];
}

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

export function parseMap(text: string, name: string): TensorMap {
  const document = new MapDocument(text, name);
  if (!isJsonObject(document.value)) throw document.fault([], `this is not a map. ${EXAMPLE}`);
  const { version } = document.value;
  if (typeof version === 'number' && version > MAP_VERSION) {
    throw document.fault(
      ['version'],
      `this map has version ${version}, and ${MAP_VERSION} is read. Update weightsmith.`,
    );
  }
  const { steps } = checked(mapOf(z.unknown()), document.value, document, []);
  return { name, steps: steps.map((step, index) => compileStep(step, document, ['steps', index])) };
}
