// JSON for editing. Keys keep their order and every literal keeps its spelling, so `1.0`, `NaN` and big integers
// come out as they went in: Python tells 1.0 from 1, and some configs depend on it.

import { jsonTokens } from './json.js';
import { checkJsonLimits } from './limits.js';
import { compareBytewise } from './order.js';

/** A string, number, boolean or null, as its JSON text. */
export class Literal {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }
}

export type JsonDocument = Map<string, unknown>;

/** Parses text that `parseJsonObject` has accepted. Objects become Maps. */
export function parseDocument(text: string, location: string): JsonDocument {
  checkJsonLimits(text, location);
  const tokens = Array.from(jsonTokens(text), ({ token }) => token);
  let next = 0;

  function value(): unknown {
    const token = tokens[next++] as string;
    if (token !== '{' && token !== '[') return new Literal(token);
    const entries: [string, unknown][] = [];
    while (tokens[next] !== '}' && tokens[next] !== ']') {
      const key: string = token === '{' ? JSON.parse(tokens[next++] as string) : '';
      entries.push([key, value()]);
    }
    next++;
    return token === '{' ? new Map(entries) : entries.map(([, item]) => item);
  }

  return value() as JsonDocument;
}

/** A nested object, if the key holds one. */
export function sectionOf(document: JsonDocument | undefined, key: string): JsonDocument | undefined {
  const value = document?.get(key);
  return value instanceof Map ? value : undefined;
}

/** As Python spells a float: `10000000.0`, `1e-06`. */
export function pythonFloat(value: number): Literal {
  const [digits, exponent] = value.toExponential().split('e');
  const power = Number(exponent);
  if (power < -4 || power >= 16)
    return new Literal(`${digits}e${power < 0 ? '-' : '+'}${String(Math.abs(power)).padStart(2, '0')}`);
  return new Literal(Number.isInteger(value) ? `${value}.0` : String(value));
}

export interface Layout {
  readonly indent: number;
  /** Sort keys this many levels down. */
  readonly sortDepth?: number;
}

/** Lays out Maps, Literals and plain values as Python's `json.dumps` does, with no final newline. */
export function formatDocument(value: unknown, { indent, sortDepth = 0 }: Layout, depth = 0): string {
  if (value instanceof Literal) return value.text;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const format = (item: unknown): string => formatDocument(item, { indent, sortDepth }, depth + 1);
  const block = (open: string, lines: readonly string[], close: string): string => {
    const newLine = (level: number): string => `\n${' '.repeat(indent * level)}`;
    return lines.length === 0
      ? open + close
      : open + newLine(depth + 1) + lines.join(`,${newLine(depth + 1)}`) + newLine(depth) + close;
  };
  if (Array.isArray(value)) return block('[', value.map(format), ']');
  const entries: [string, unknown][] = value instanceof Map ? [...value] : Object.entries(value);
  if (depth < sortDepth) entries.sort(([a], [b]) => compareBytewise(a, b));
  const members = entries.map(([key, item]) => `${JSON.stringify(key)}: ${format(item)}`);
  return block('{', members, '}');
}
