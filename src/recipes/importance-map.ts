// An importance matrix knows a model by GGUF's names and layout. This finds the importances of the tensors of another
// dialect, through the steps of the tensor map.

import type { Dialect } from '../checkpoint/checkpoint.js';
import type { Match } from '../checkpoint/matching.js';
import { mergedForms } from '../checkpoint/merged.js';
import { GGUF_EMBEDDING, GGUF_HEAD, type Model } from '../checkpoint/model.js';
import { shapesIn } from '../checkpoint/translate.js';
import { expertName, type Form, type Rule, usualForm } from '../models/shared/rules.js';
import type { Importance } from '../tensor/draft.js';
import { byteLength, rowLength, valueCount } from '../tensor/encoding.js';
import { follower, type Position } from '../tensor/follow.js';
import { stepsBetween } from '../tensor/steps.js';
import { checkSameModel, type ImportanceMatrix, importanceOf } from './importance.js';

/** By a tensor's name. Undefined for one that the matrix does not cover. */
export type ImportanceLookup = (name: string) => Importance | undefined;

/** Those of one matrix in a stack. */
function ofOneMatrix({ offset, divisors }: Importance, matrix: number, columns: number): Importance {
  return { offset: offset + byteLength('F32', matrix * columns), divisors: divisors.slice(matrix, matrix + 1) };
}

/** A row in GGUF's layout, with the place in it of each of another row's columns. */
interface FollowedRow extends Position {
  readonly places: readonly number[];
}

/** Undefined where the row's values come to lie in several rows, as they do if it is transposed. */
function followRow(
  follow: (start: Position) => Position | undefined,
  { tensor, index }: Position,
  columns: number,
): FollowedRow | undefined {
  const rowOf = (position: Position): string => [position.tensor, ...position.index.slice(0, -1)].join();
  const first = follow({ tensor, index });
  const places: number[] = [];
  for (let column = 0; column < columns; column++) {
    const end = follow({ tensor, index: index.with(-1, column) });
    if (!first || !end || rowOf(end) !== rowOf(first)) return undefined;
    places.push(end.index.at(-1) as number);
  }
  return first && { ...first, places };
}

/** For the tensor at `place` in a form of a rule without experts. `measured` is the form that the matrix has. */
function followed(
  rule: Rule,
  form: Form,
  place: number,
  measured: Form,
  matrix: ImportanceMatrix,
): Importance | undefined {
  const shapes = shapesIn(rule, form);
  const shape = shapes[place] ?? [];
  if (shape.length < 2) return undefined;
  const follow = follower(shapes, stepsBetween(form.steps ?? [], measured.steps ?? []));
  // All rows read the same input, but GGUF may hold some transposed, as it does the keys of `kv_b_proj`.
  const origin = shape.map(() => 0);
  const starts = [origin, origin.with(-2, (shape.at(-2) as number) - 1)];
  const row = starts.map((index) => followRow(follow, { tensor: place, index }, rowLength(shape))).find(Boolean);
  if (!row) return undefined;

  const stored = shapesIn(rule, measured)[row.tensor] ?? [];
  const whole = importanceOf({ name: measured.names[row.tensor] as string, shape: stored }, matrix);
  const matrices = valueCount(shape.slice(0, -2));
  if (!whole || (matrices > 1 && matrices !== whole.divisors.length)) return undefined;
  const head = row.index.at(-3) ?? 0;
  const own = matrices > 1 ? whole : ofOneMatrix(whole, head, rowLength(stored));
  const staysPut = row.places.length === rowLength(stored) && row.places.every((at, column) => at === column);
  return staysPut ? own : { ...own, moved: { rowLength: rowLength(stored), places: row.places } };
}

/** One for each of a form's tensors, or for each expert where it has them apart. */
function importancesIn(rule: Rule, form: Form, measured: Form, matrix: ImportanceMatrix): (Importance | undefined)[] {
  const { experts, shapes } = rule;
  if (!experts) return form.names.map((_, place) => followed(rule, form, place, measured, matrix));
  const [shape = []] = shapes;
  const name = measured.names[0] as string;
  const stack = shape.length > 1 ? importanceOf({ name, shape: [experts, ...shape] }, matrix) : undefined;
  if (!stack || form.fused?.isTransposed) return [];
  if (form.fused) return [stack];
  return stack.divisors.map((_, expert) => ofOneMatrix(stack, expert, rowLength(shape)));
}

/** A tied embedding is measured where it serves as the head, and under either name. */
function formsInGguf(rule: Rule, hasHead: boolean): readonly Form[] {
  const under = (name: string): Form => ({ ...rule.gguf.written, names: [name] });
  if (rule.role === 'head') return [...rule.gguf.read, under(GGUF_EMBEDDING)];
  if (rule.gguf.written.names[0] !== GGUF_EMBEDDING) return rule.gguf.read;
  return hasHead ? [] : [under(GGUF_EMBEDDING), under(GGUF_HEAD)];
}

function namesIn({ experts }: Rule, { names, fused }: Form): readonly string[] {
  if (!experts || fused) return names;
  return Array.from({ length: experts }, (_, expert) => expertName(names[0] as string, expert));
}

/** The forms in which a rule's tensors may be written, each with their names. */
function writtenForms({ rule, form, weights }: Match, model: Model, dialect: Dialect): [Form, readonly string[]][] {
  const forms = [usualForm(rule[dialect]), rule[dialect].written];
  const named = forms.map((each): [Form, readonly string[]] => [each, namesIn(rule, each)]);
  // A head that is a copy of the embedding is stored under the embedding's name.
  const keepsNames = model.dialect === dialect && rule.role !== 'head';
  return keepsNames ? [...named, [form, weights.map(({ name }) => name)]] : named;
}

/** A quantizer stores a Conv1D as a linear layer. */
function asQuantized(form: Form, { architecture }: Model, dialect: Dialect): Form {
  const isConv1d = dialect === 'hf' && architecture.text.inputsFirst?.test(form.names[0] as string);
  return isConv1d ? { ...form, steps: [...(form.steps ?? []), { kind: 'transpose' }] } : form;
}

/** The language model may lie within others, whose names differ between libraries. */
const unwrapped = (name: string): string => name.replace(/^((language_model|model|transformer)\.)+/, '');

/** Refuses the matrix of another model. */
export function importanceLookup(model: Model, dialect: Dialect, matrix: ImportanceMatrix): ImportanceLookup {
  const rules = model.matches.map(({ rule }) => rule);
  const merged = mergedForms(rules, matrix.entries.keys());
  const hasHead = rules.some(({ role }) => role === 'head');
  checkSameModel(
    matrix,
    rules.flatMap(({ gguf }) => gguf.read.flatMap(({ names }) => names)),
  );

  const found = new Map<string, Importance | undefined>();
  for (const match of model.matches) {
    const { rule } = match;
    const candidates = [...formsInGguf(rule, hasHead), merged.get(rule)];
    const measured = candidates.find((form) => form?.names.some((name) => matrix.entries.has(name)));
    if (!measured) continue;
    for (const [form, names] of writtenForms(match, model, dialect)) {
      const importances = importancesIn(rule, asQuantized(form, model, dialect), measured, matrix);
      for (const [place, name] of names.entries()) found.set(unwrapped(name), importances[place]);
    }
  }
  return (name) => found.get(unwrapped(name));
}
