import { styleText } from 'node:util';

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

export function jsonText(value: unknown): string {
  return plainLines(JSON.stringify(value, null, 2));
}

export type Paint = (style: 'bold' | 'dim' | 'red' | 'yellow', text: string) => string;

export function paintFor(stream: NodeJS.WriteStream): Paint {
  const hasColours = stream.isTTY && stream.hasColors();
  // Newer Node versions would ask stdout again, whichever stream this is for.
  const style: (format: Parameters<Paint>[0], text: string, options: object) => string = styleText;
  return (format, text) => (hasColours ? style(format, text, { validateStream: false }) : text);
}

export interface Column {
  readonly title: string;
  readonly alignRight?: boolean;
}

/** One odd name should not push every other row off the screen. */
const WIDEST_PADDING = 80;

export function table(columns: readonly Column[], rows: readonly (readonly string[])[], paint: Paint): string[] {
  const cells = [columns.map(({ title }) => title), ...rows.map((row) => row.map(plainText))];
  const widths = columns.map((_, index) => cells.reduce((widest, row) => Math.max(widest, row[index]?.length ?? 0), 0));
  const pad = (cell: string, index: number): string => {
    const width = Math.min(widths[index] ?? 0, WIDEST_PADDING);
    return columns[index]?.alignRight ? cell.padStart(width) : cell.padEnd(width);
  };
  const lines = cells.map((row) => row.map(pad).join('  ').trimEnd());
  return lines.map((line, index) => (index === 0 ? paint('bold', line) : line));
}

/** Joins groups of lines with a blank one between them, leaving out the empty groups. */
export function sections(...groups: readonly (readonly string[])[]): string {
  return groups
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n');
}
