import { finishingOf } from './finishing.js';
import { byteLength, encodingOf, rowLength } from './registry.js';

export interface Described {
  readonly name: string;
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** The tensors in which a weight is stored: itself, or one for each part of its encoding. */
export function partsOf({ name, dtype, shape }: Described): Described[] {
  const finishing = finishingOf(dtype);
  if (finishing) return finishing.parts({ name, dtype, shape });
  const { parts, blockValues } = encodingOf(dtype);
  if (!parts) return [{ name, dtype, shape }];
  const blocksPerRow = rowLength(shape) / blockValues;
  return parts.map((part) => ({
    name: name.replace(/weight$/, part.suffix),
    dtype: part.dtype,
    shape: [...shape.slice(0, -1), (blocksPerRow * part.blockBytes) / byteLength(part.dtype, 1)],
  }));
}
