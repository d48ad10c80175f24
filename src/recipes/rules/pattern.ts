import { WeightsmithError } from '../../errors.js';

/** `segments`: a pattern covers whole dot-separated parts of a name. `search`: it may match anywhere, as in llama.cpp. */
export type Reading = 'segments' | 'search';

export type Matcher = (name: string) => boolean;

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
export async function compilePattern(written: string, reading: Reading, where: string): Promise<Matcher> {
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
    throw new WeightsmithError('bad-recipe', `${where}: the pattern ${written} is not valid (${cause}). ${remedy}`);
  }
}
