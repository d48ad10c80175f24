import { bnbTypeOf } from '../quant/bnb/types.js';
import { bnbContents, bnbSubtensors } from '../quant/bnb/write.js';
import { byteLength, encodingOf, rowLength } from './encoding.js';

/** How a type is written whose parts depend on the whole weight. */
export interface Finishing {
  /** What the workers encode: codes, which go to the first part, and one f32 scale a block, which are held back. */
  readonly blocks: string;
  subtensors(weight: Described): Described[];
  /** The bytes of each part after the first. */
  finish(shape: readonly number[], scales: Float32Array): ArrayBufferView[];
}

export function finishingOf(dtype: string): Finishing | undefined {
  const type = bnbTypeOf(dtype);
  if (!type) return undefined;
  return {
    blocks: type.book,
    subtensors: (weight) => bnbSubtensors(type, weight),
    finish: (shape, scales) => bnbContents(type, shape, scales),
  };
}

export interface Described {
  readonly name: string;
  readonly dtype: string;
  readonly shape: readonly number[];
}

/** The tensors in which a weight is stored: itself, or one for each part of its encoding. */
export function subtensorsOf({ name, dtype, shape }: Described): Described[] {
  const finishing = finishingOf(dtype);
  if (finishing) return finishing.subtensors({ name, dtype, shape });
  const { subtensors, blockValues } = encodingOf(dtype);
  if (!subtensors) return [{ name, dtype, shape }];
  const blocksPerRow = rowLength(shape) / blockValues;
  return subtensors.map((subtensor) => ({
    name: name.replace(/weight$/, subtensor.suffix),
    dtype: subtensor.dtype,
    shape: [...shape.slice(0, -1), (blocksPerRow * subtensor.blockBytes) / byteLength(subtensor.dtype, 1)],
  }));
}
