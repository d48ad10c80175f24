// PEFT's rank_pattern and alpha_pattern: the first key that matches the end of a module's name, from a dot on.
import { WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import type { Config } from '../../text/config.js';

interface Key {
  readonly text: string;
  readonly order: number;
}

/** Nearly every key is one, and some adapters have one for each module. Its dots stand for any character. */
const PLAIN = /^[\w.]+$/;
const MAX_EXPRESSIONS = 1000;

function spells({ text }: Key, ending: string): boolean {
  for (let index = 0; index < text.length; index++) {
    if (text[index] !== ending[index] && text[index] !== '.') return false;
  }
  return true;
}

async function compile(keys: readonly Key[], location: string): Promise<(Key & { test(name: string): boolean })[]> {
  if (keys.length === 0) return [];
  if (keys.length > MAX_EXPRESSIONS) {
    const message = `${location} has ${keys.length} regular expressions; the limit is ${MAX_EXPRESSIONS}.`;
    throw new WeightsmithError('limit-exceeded', message);
  }
  const { RE2JS } = await import('re2js');
  return keys.map((key) => {
    try {
      const expression = RE2JS.compile(`^(.*\\.)?(${key.text})$`);
      return { ...key, test: (name) => expression.test(name) };
    } catch {
      const remedy = 'Write a regular expression without lookaround or backreferences.';
      throw new WeightsmithError('bad-adapter', `${location}: the pattern ${key.text} is not valid. ${remedy}`);
    }
  });
}

/** `written` has the section's keys in the file's order. Each is matched in time linear in the name. */
export async function keyFinder(
  section: Config,
  written: readonly string[],
): Promise<(module: string) => string | undefined> {
  const keys = written.map((text, order) => ({ text, order }));
  const plainByLength = groupBy(
    keys.filter(({ text }) => PLAIN.test(text)),
    ({ text }) => String(text.length),
  );
  const expressions = await compile(
    keys.filter(({ text }) => !PLAIN.test(text)),
    section.location,
  );
  return (module) => {
    const starts = [0, ...[...module.matchAll(/\./g)].map(({ index }) => index + 1)];
    const plain = starts.flatMap((start) => {
      const ending = module.slice(start);
      return plainByLength.get(String(ending.length))?.find((key) => spells(key, ending)) ?? [];
    });
    const expression = expressions.find(({ test }) => test(module));
    return [...plain, ...(expression ? [expression] : [])].sort((a, b) => a.order - b.order)[0]?.text;
  };
}
