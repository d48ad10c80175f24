import { GGML_TYPE_IDS } from '../../containers/gguf/format.js';
import { GRID_TYPES_HELP, parseGrid } from '../../encodings/affine.js';
import { parseBook } from '../../encodings/bnb/types.js';
import { encodingOf } from '../../encodings/registry.js';
import { WeightsmithError } from '../../errors.js';
import { nearest } from '../../text/nearest.js';
import { findPreset } from '../presets.js';
import { compilePattern, type Matcher, type Reading } from './pattern.js';

export interface Rule {
  /** As in "recipe.txt line 3". */
  readonly where: string;
  readonly pattern: string;
  readonly type: string;
  readonly matches: Matcher;
}

/** Rules in order: the first that matches a tensor wins. */
export interface RuleList {
  readonly reading: Reading;
  readonly rules: readonly Rule[];
}

/** Several times the tensors of the largest GGUF. Each tensor may be tried against each rule. */
const MAX_RULES = 20_000;
const MAX_RULE_LENGTH = 4096;

/** A type of ggml, MLX or bitsandbytes, in capitals. `where` names what asked for it. */
export function parseTensorType(text: string, where: string): string {
  const type = text.toUpperCase();
  if (GGML_TYPE_IDS.has(type) || parseGrid(type) || parseBook(type)) return type;
  if (type.startsWith('MLX'))
    throw new WeightsmithError('bad-recipe', `${where}: "${text}" is not a tensor type. MLX's are ${GRID_TYPES_HELP}.`);
  const preset = findPreset(type);
  const found = preset ? `${text} is a preset, which mixes types` : `"${text}" is not a tensor type`;
  const suggestion =
    preset?.base ??
    nearest(
      type,
      [...GGML_TYPE_IDS.keys()].filter((name) => encodingOf(name).encodes),
    );
  throw new WeightsmithError('bad-recipe', `${where}: ${found}. Did you mean ${suggestion?.toLowerCase()}?`);
}

export async function parseRule(text: string, reading: Reading, where: string): Promise<Rule> {
  if (text.length > MAX_RULE_LENGTH) {
    throw new WeightsmithError(
      'limit-exceeded',
      `${where} has a rule of ${text.length} characters; the limit is ${MAX_RULE_LENGTH}.`,
    );
  }
  const split = text.lastIndexOf('=');
  if (split < 1 || split === text.length - 1) {
    const remedy = text.startsWith('#')
      ? 'llama.cpp allows no comments here; --recipe does.'
      : 'Write pattern=type, as in attn_v=q8_0.';
    throw new WeightsmithError('bad-recipe', `${where}: "${text.slice(0, 80)}" is not a rule. ${remedy}`);
  }
  const pattern = text.slice(0, split).trim();
  const type = parseTensorType(text.slice(split + 1).trim(), where);
  return { where, pattern, type, matches: await compilePattern(pattern, reading, where) };
}

function rulesOnLine(line: string, reading: Reading): string[] {
  const uncommented = reading === 'segments' ? line.replace(/#.*/s, '') : line;
  const closedUp = uncommented
    .split('=')
    .map((part) => part.trim())
    .join('=');
  return closedUp.split(/\s+/).filter((text) => text !== '');
}

/** Parses a file of `pattern=type`. `name` is how messages call it. */
export async function parseRules(text: string, reading: Reading, name: string): Promise<Rule[]> {
  const rules: Rule[] = [];
  for (const [index, line] of text.split(/\r\n|\r|\n/).entries()) {
    for (const rule of rulesOnLine(line, reading)) {
      if (rules.length === MAX_RULES)
        throw new WeightsmithError('limit-exceeded', `${name} has more than the limit of ${MAX_RULES} rules.`);
      rules.push(await parseRule(rule, reading, `${name} line ${index + 1}`));
    }
  }
  if (rules.length === 0 && reading === 'segments') {
    throw new WeightsmithError(
      'bad-recipe',
      `${name} has no rules. Write pattern=type on each line, as in attn_v=q8_0.`,
    );
  }
  return rules;
}

export function describeRule({ where, pattern, type }: Rule): string {
  return `${where} (${pattern}=${type.toLowerCase()})`;
}
