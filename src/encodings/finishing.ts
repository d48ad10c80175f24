import { bnbContents, bnbParts } from './bnb/parts.js';
import { bnbTypeOf } from './bnb/types.js';
import type { Described } from './parts.js';

/** How a type is written whose parts depend on the whole weight. */
export interface Finishing {
  /** What the workers encode: codes, which go to the first part, and one f32 scale a block, which are held back. */
  readonly blocks: string;
  parts(weight: Described): Described[];
  /** The bytes of each part after the first. */
  finish(shape: readonly number[], scales: Float32Array): ArrayBufferView[];
}

export function finishingOf(dtype: string): Finishing | undefined {
  const type = bnbTypeOf(dtype);
  if (!type) return undefined;
  return {
    blocks: type.book,
    parts: (weight) => bnbParts(type, weight),
    finish: (shape, scales) => bnbContents(type, shape, scales),
  };
}
