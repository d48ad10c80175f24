import { WeightsmithError } from '../errors.js';

const SIZE = /^(\d+(?:\.\d+)?|\.\d+)\s*(?:([kmgt])(i)?)?b?$/i;

/** `5GB` and `5G` are decimal, `5GiB` is binary, and a bare number is bytes. */
export function parseSize(text: string, flag: string): number {
  const [, number, prefix, binary] = SIZE.exec(text.trim()) ?? [];
  const power = prefix === undefined ? 0 : 'kmgt'.indexOf(prefix.toLowerCase()) + 1;
  const bytes = Math.round(Number(number) * (binary ? 1024 : 1000) ** power);
  if (bytes >= 1 && Number.isSafeInteger(bytes)) return bytes;
  throw new WeightsmithError('usage', `${flag} takes a size such as 5GB, 512MiB or a number of bytes, not "${text}".`);
}
