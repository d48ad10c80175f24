// The patterns that choose tensors, and the new names that are made from what they capture.
import { RE2JS } from 're2js';
import { counted } from '../../text/phrases.js';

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
export function compilePattern(text: string, fault: Fault): Pattern {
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

/** Text, or the number of a group, or the place of a piece's number. */
type Piece = { readonly text: string } | { readonly group: number } | 'number';

function referenceOf(token: string, patterns: readonly Pattern[], fault: Fault): Piece {
  if (token === '$$') return { text: '$' };
  if (token === '$#') return 'number';
  if (!/^\$\{?\d/.test(token)) {
    throw fault(`${token} has no meaning in a new name. Write $1 for the first group, and dots as they are.`);
  }
  const group = Number(token.replace(/\D/g, ''));
  const short = patterns.find(({ groups }) => groups < group);
  if (!short) return { group };
  const found = `${token} stands for a group, but the pattern ${short.text} has ${counted(short.groups, 'group')}.`;
  throw fault(`${found} Put round brackets around the part to keep.`);
}

/** A new name for tensors that any of `patterns` has matched. */
export function compileTemplate(text: string, patterns: readonly Pattern[], fault: Fault): Template {
  const pieces = text
    .split(REFERENCE)
    .map((token, place): Piece => (place % 2 === 0 ? { text: token } : referenceOf(token, patterns, fault)));
  function fill(captures: readonly string[], number?: number): string {
    const texts = pieces.map((piece) => {
      if (piece === 'number') return number;
      return 'text' in piece ? piece.text : captures[piece.group];
    });
    return texts.join('');
  }
  return { isNumbered: pieces.includes('number'), fill };
}
