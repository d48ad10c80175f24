// Small pieces of wording that messages and reports share.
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
