// Reads and writes `pattern=type` rules.

import { MAX_TENSORS } from '../containers/stored-tensor.js';
import { WeightsmithError } from '../errors.js';
import { GGML_TYPE_IDS } from '../quant/ggml/index.js';
import { parseType, quantTypeOf } from '../quant/index.js';
import { AFFINE_TYPES_HELP } from '../quant/mlx/index.js';
import { encodingOf } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { limitExceeded } from '../text/limits.js';
import { nearest } from '../text/nearest.js';
import { inLoaderOrder } from './mix.js';
import { findPreset, forkOfType } from './presets.js';

/** `segments`: a pattern covers whole dot-separated segments of a name. `search`: it may match anywhere, as in llama.cpp. */
export type Reading = 'segments' | 'search';

type Matcher = (name: string) => boolean;

export const badRecipe = (message: string): WeightsmithError => new WeightsmithError('bad-recipe', message);

/** Plain names, perhaps anchored. Nearly every rule is one, and they need no regular expression. */
const LITERAL = /^(\^?)((?:\w|\\\.)+)(\$?)$/;

function literalMatcher(pattern: string, reading: Reading): Matcher | undefined {
  const [, atStart, escaped, atEnd] = LITERAL.exec(pattern) ?? [];
  if (escaped === undefined) return undefined;
  const boundary = reading === 'segments' ? '.' : '';
  const text = boundary + escaped.replaceAll('\\', '').toLowerCase() + boundary;
  const prepare = (name: string): string => (reading === 'segments' ? `.${name.toLowerCase()}.` : name);
  if (atStart && atEnd) return (name) => prepare(name) === text;
  if (atStart) return (name) => prepare(name).startsWith(text);
  if (atEnd) return (name) => prepare(name).endsWith(text);
  return (name) => prepare(name).includes(text);
}

/** The form in which a name is compared with a plain pattern. */
export function comparedName(name: string, reading: Reading): string {
  return reading === 'segments' ? name.toLowerCase() : name;
}

/** For a plain pattern with both anchors, the `comparedName` that it matches. */
export function exactName(pattern: string): string | undefined {
  const [, atStart, escaped, atEnd] = LITERAL.exec(pattern) ?? [];
  return atStart && atEnd ? escaped?.replaceAll('\\', '').toLowerCase() : undefined;
}

/** A dot written at either end is the boundary itself. */
function withoutOuterDots(pattern: string): string {
  return pattern.replace(/^\\\.(?![*+?{])/, '').replace(/\\\.$/, '');
}

/** Matches in time linear in the name, whatever the pattern. `where` names the rule in an error. */
async function compilePattern(written: string, reading: Reading, where: string): Promise<Matcher> {
  // llama.cpp lower-cases the pattern but not the name.
  const pattern = reading === 'search' ? written.toLowerCase() : withoutOuterDots(written);
  const literal = literalMatcher(pattern, reading);
  if (literal) return literal;
  const { RE2JS } = await import('re2js');
  try {
    // Compiled alone first, so that a stray bracket cannot pair with those added here.
    const alone = RE2JS.compile(pattern);
    const expression =
      reading === 'search' ? alone : RE2JS.compile(`(?:^|\\.)(?:${pattern})(?:\\.|$)`, RE2JS.CASE_INSENSITIVE);
    return (name) => expression.test(name);
  } catch (error) {
    const cause = error instanceof Error ? error.message.replace(/^error parsing regexp: /, '') : String(error);
    const remedy = 'Write a regular expression without lookaround or backreferences; `.*` stands for any text.';
    throw badRecipe(`${where}: the pattern ${written} is not valid (${cause}). ${remedy}`);
  }
}

export interface Rule {
  /** As in "recipe.txt line 3". */
  readonly where: string;
  readonly pattern: string;
  readonly type: string;
  readonly matches: Matcher;
  /** Set where it matches one name only, so that it can be looked up. */
  readonly exactName?: string;
}

/** Rules in order: the first that matches a tensor wins. */
export interface RuleList {
  readonly reading: Reading;
  readonly rules: readonly Rule[];
}

/** Each tensor may be tried against each of these. Rules with an exact name do not count. */
const MAX_PATTERNS = 20_000;
const MAX_LINES = 2 * MAX_TENSORS;
const MAX_RULE_LENGTH = 4096;
const FEWER_RULES = 'Let each pattern cover more tensors.';

export const writableGgmlTypes = (): string[] => [...GGML_TYPE_IDS.keys()].filter((type) => encodingOf(type).encodes);

/** A type of ggml or of another scheme, in capitals. `where` names what asked for it. */
export function parseTensorType(text: string, where: string): string {
  const type = text.toUpperCase();
  if (GGML_TYPE_IDS.has(type) || parseType(type)) return type;
  if (type.startsWith('MLX'))
    throw badRecipe(`${where}: "${text}" is not a tensor type. MLX's are ${AFFINE_TYPES_HELP}.`);
  const fork = forkOfType(text);
  if (fork) {
    const remedy =
      "Quantize with that fork's llama-quantize, or choose one of llama.cpp's types, such as iq4_xs or q5_k.";
    throw badRecipe(`${where}: ${fork} ${remedy}`);
  }
  const preset = findPreset(type);
  const found = preset ? `${text} is a preset, which mixes types` : `"${text}" is not a tensor type`;
  const suggestion = preset?.base ?? nearest(type, writableGgmlTypes());
  throw badRecipe(`${where}: ${found}. Did you mean ${suggestion?.toLowerCase()}?`);
}

export async function parseRule(text: string, reading: Reading, where: string): Promise<Rule> {
  if (text.length > MAX_RULE_LENGTH) {
    const message = `${where} has a rule of ${text.length} characters; the limit is ${MAX_RULE_LENGTH}.`;
    throw new WeightsmithError('limit-exceeded', message);
  }
  const split = text.lastIndexOf('=');
  if (split < 1 || split === text.length - 1) {
    const remedy = text.startsWith('#')
      ? 'llama.cpp allows no comments here; --recipe does.'
      : 'Write pattern=type, as in attn_v=q8_0.';
    throw badRecipe(`${where}: "${text.slice(0, 80)}" is not a rule. ${remedy}`);
  }
  const pattern = text.slice(0, split).trim();
  const type = parseTensorType(text.slice(split + 1).trim(), where);
  const matches = await compilePattern(pattern, reading, where);
  return { where, pattern, type, exactName: exactName(pattern), matches };
}

function rulesOnLine(line: string, reading: Reading): string[] {
  const uncommented = reading === 'segments' ? line.replace(/#.*/s, '') : line;
  const sides = uncommented.split('=').map((side) => side.trim());
  return sides.join('=').match(/\S+/g) ?? [];
}

/** Parses a file of `pattern=type`. `name` is how messages call it. */
export async function parseRules(text: string, reading: Reading, name: string): Promise<Rule[]> {
  const lines = text.split(/\r\n|\r|\n/, MAX_LINES + 1);
  if (lines.length > MAX_LINES) throw limitExceeded(name, MAX_LINES, 'lines', FEWER_RULES);
  const rules: Rule[] = [];
  let patterns = 0;
  for (const [index, line] of lines.entries()) {
    const onLine = rulesOnLine(line, reading);
    if (rules.length + onLine.length > MAX_TENSORS) throw limitExceeded(name, MAX_TENSORS, 'rules', FEWER_RULES);
    for (const written of onLine) {
      const rule = await parseRule(written, reading, `${name} line ${index + 1}`);
      if (rule.exactName === undefined) patterns++;
      if (patterns > MAX_PATTERNS) throw limitExceeded(name, MAX_PATTERNS, 'patterns', FEWER_RULES);
      rules.push(rule);
    }
  }
  if (rules.length === 0 && reading === 'segments') {
    throw badRecipe(`${name} has no rules. Write pattern=type on each line, as in attn_v=q8_0.`);
  }
  return rules;
}

export function describeRule({ where, pattern, type }: Rule): string {
  return `${where} (${pattern}=${type.toLowerCase()})`;
}

/** Any other character is written by its number: llama.cpp splits rules at spaces and `=`, and lower-cases them. */
function literalPattern(name: string): string {
  return name.replace(/[^a-z\d_\u00a1-\uffff]/g, (character) =>
    character === '.' ? '\\.' : `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`,
  );
}

/** As a rule spells it. */
export function typeName(dtype: string): string {
  return quantTypeOf(dtype)?.typeName ?? dtype.toLowerCase();
}

/** One anchored rule for each tensor, in llama.cpp's order. Both readings give each tensor its own type from it. */
export function recipeText(tensors: readonly TensorInfo[]): string {
  return tensors
    .toSorted(inLoaderOrder)
    .map(({ name, dtype }) => `^${literalPattern(name)}$=${typeName(dtype)}\n`)
    .join('');
}
