// The wording that messages, reports and pages share. The page's script includes this file, so it may not need Node.

import { sortNaturally } from './order.js';

/** "a, b, c and 4 more". */
export function listSome(names: readonly string[], most = 3): string {
  if (names.length > most) return `${names.slice(0, most).join(', ')} and ${names.length - most} more`;
  if (names.length < 2) return names.join('');
  return `${names.slice(0, -1).join(', ')} and ${names.at(-1)}`;
}

/** "1 tensor", "1,200 tensors". */
export function counted(count: number, noun: string): string {
  return `${groupDigits(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** "3 tensors (a, b and c)". */
export function describeTensors(tensors: readonly { readonly name: string }[]): string {
  const names = sortNaturally(tensors, ({ name }) => name).map(({ name }) => name);
  return `${counted(tensors.length, 'tensor')} (${listSome(names)})`;
}

/** By hand, because loading the locale data for `toLocaleString` would double the start-up time. */
export function groupDigits(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ',');
}

function scaled(value: number, step: number, units: readonly string[]): string {
  let size = value;
  let unit = 0;
  while (size >= 999.5 && unit < units.length - 1) {
    size /= step;
    unit++;
  }
  return `${unit === 0 ? Math.round(size) : Number(size.toPrecision(3))}${units[unit]}`;
}

/** "258 MiB". */
export function formatBytes(bytes: number): string {
  return scaled(bytes, 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB', ' PiB']);
}

/** "135M". */
export function formatParameters(count: number): string {
  return scaled(count, 1000, ['', 'K', 'M', 'B', 'T']);
}

/** "7.2%". */
export function formatPercent(share: number): string {
  return `${Number((100 * share).toPrecision(2))}%`;
}

/** "[4, 8]". */
export function formatShape(shape: readonly number[]): string {
  return `[${shape.join(', ')}]`;
}

/** Nine digits tell any two f32 values apart. */
const MOST_DIGITS = 9;

/** The number with the fewest digits that rounds to the same f32: 1e-5 for 0.000009999999747378752. */
export function shortestFloat32(value: number): number {
  for (let digits = 1; digits <= MOST_DIGITS; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === Math.fround(value)) return short;
  }
  return value;
}

/** Control characters, line separators, and the marks that reverse the direction of text. */
const UNSAFE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** Spells out characters that a terminal would act on, so that a checkpoint's names stay text. */
export function plainText(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** The same, but line ends and tabs stay. */
export function plainLines(text: string): string {
  return text.replace(/[^\n\t]+/g, plainText);
}

/** A long list of names, written as running text. */
export function wordsIn(list: string): string[] {
  return list.trim().split(/\s+/);
}
