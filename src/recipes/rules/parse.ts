import { MAX_TENSORS } from '../../containers/stored-tensor.js';
import { WeightsmithError } from '../../errors.js';
import { GGML_TYPE_IDS } from '../../quant/ggml/index.js';
import { parseType } from '../../quant/index.js';
import { AFFINE_TYPES_HELP } from '../../quant/mlx/index.js';
import { encodingOf } from '../../tensor/encoding.js';
import { limitExceeded } from '../../text/limits.js';
import { nearest } from '../../text/nearest.js';
import { findPreset } from '../presets.js';
import { forkOfType } from '../type-names.js';
import { compilePattern, exactName, type Matcher, type Reading } from './pattern.js';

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

/** A type of ggml or of another scheme, in capitals. `where` names what asked for it. */
export function parseTensorType(text: string, where: string): string {
  const type = text.toUpperCase();
  if (GGML_TYPE_IDS.has(type) || parseType(type)) return type;
  if (type.startsWith('MLX'))
    throw new WeightsmithError(
      'bad-recipe',
      `${where}: "${text}" is not a tensor type. MLX's are ${AFFINE_TYPES_HELP}.`,
    );
  const fork = forkOfType(text);
  if (fork) {
    const remedy =
      "Quantize with that fork's llama-quantize, or choose one of llama.cpp's types, such as iq4_xs or q5_k.";
    throw new WeightsmithError('bad-recipe', `${where}: ${fork} ${remedy}`);
  }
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
  return {
    where,
    pattern,
    type,
    exactName: exactName(pattern),
    matches: await compilePattern(pattern, reading, where),
  };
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
