// What every report is drawn with: colours, tables, sections and the line of progress.
import { stripVTControlCharacters, styleText } from 'node:util';
import type { Progress } from '../engine/feed.js';
import { formatBytes, plainLines, plainText } from '../text/phrases.js';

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

/** A bare title is aligned to the left. */
export type Column = string | { readonly title: string; readonly alignRight?: boolean };

export const rightAligned = (...titles: readonly string[]): Column[] =>
  titles.map((title) => ({ title, alignRight: true }));

/** One odd name should not push every other row off the screen. */
const WIDEST_PADDING = 80;

export function table(given: readonly Column[], rows: readonly (readonly string[])[], paint: Paint): string[] {
  const columns = given.map((column) => (typeof column === 'string' ? { title: column } : column));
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

/** Holds a space's place. It is a control character, so no message has one. */
const UNBROKEN_SPACE = '\0';

/** Breaks a line at spaces, but never within one of `paths`, a command in backticks or a long word. */
export function wrapped(text: string, columns: number, paths: readonly string[]): string {
  const joined = (phrase: string): string => phrase.replaceAll(' ', UNBROKEN_SPACE);
  const spaced = paths.filter((path) => path.trim().includes(' ')).sort((a, b) => b.length - a.length);
  const guarded = spaced.reduce((line, path) => line.replaceAll(path, joined), text).replace(/`[^`]*`/g, joined);
  const lines: string[] = [];
  for (const word of guarded.split(' ')) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length > 0 && stripVTControlCharacters(longer).length <= columns) lines[lines.length - 1] = longer;
    else lines.push(word);
  }
  return lines.join('\n').replaceAll(UNBROKEN_SPACE, ' ');
}

const BAR_WIDTH = 24;
const TERMINAL_INTERVAL_MS = 100;
/** In a log every update is a new line, so they come rarely. */
const LOG_INTERVAL_MS = 10_000;
const CLEAR_LINE = '\r\u001b[K';

function formatDuration(seconds: number): string {
  const whole = Math.ceil(seconds);
  if (whole < 60) return `${whole} s`;
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function progressText({ doneBytes, totalBytes, keptBytes = 0, activity }: Progress, seconds: number): string {
  const percent = Math.floor((100 * doneBytes) / totalBytes);
  if (doneBytes === keptBytes) return `${percent}%  checking what an earlier run wrote`;
  const rate = (doneBytes - keptBytes) / seconds;
  const left = formatDuration((totalBytes - doneBytes) / rate);
  if (activity !== undefined) return `${percent}%  ${plainText(activity)}  ${left} left`;
  return `${percent}%  ${formatBytes(doneBytes)} of ${formatBytes(totalBytes)}  ${formatBytes(rate)}/s  ${left} left`;
}

/** One line that is redrawn on a terminal, or occasional lines in a log. */
export class ProgressLine {
  readonly #stream: NodeJS.WriteStream;
  #startedAt: number | undefined;
  #shownAt = 0;
  #isVisible = false;

  constructor(stream: NodeJS.WriteStream) {
    this.#stream = stream;
  }

  update(progress: Progress, now: number = performance.now()): void {
    if (this.#startedAt === undefined) {
      this.#startedAt = now;
      this.#shownAt = now;
    }
    if (progress.doneBytes === (progress.keptBytes ?? 0)) this.#startedAt = now;
    const { isTTY, columns } = this.#stream;
    if (progress.doneBytes === 0 || now - this.#shownAt < (isTTY ? TERMINAL_INTERVAL_MS : LOG_INTERVAL_MS)) return;
    this.#shownAt = now;
    const text = progressText(progress, (now - this.#startedAt) / 1000);
    if (!isTTY) {
      this.#stream.write(`${text}\n`);
      return;
    }
    const bar = '█'.repeat(Math.floor((BAR_WIDTH * progress.doneBytes) / progress.totalBytes)).padEnd(BAR_WIDTH, '░');
    // A line that wraps cannot be redrawn.
    this.#stream.write(CLEAR_LINE + `${bar} ${text}`.slice(0, (columns || 80) - 1));
    this.#isVisible = true;
  }

  clear(): void {
    if (this.#isVisible) this.#stream.write(CLEAR_LINE);
    this.#isVisible = false;
  }
}
