import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { weightsAsStored } from '../../checkpoint/wrappers.js';
import { applyMap, type Mapped } from '../../plan/map/apply.js';
import { completed } from '../../plan/map/checkpoint.js';
import { parseMap } from '../../recipes/map/parse.js';
import type { ExtraInputs } from '../inputs.js';

export interface Mapping extends Mapped {
  /** The map file's name, or `identity`. */
  readonly name: string;
}

/** Reads a map and applies it. Without one, every tensor stays as it is. */
export async function mappingOf(
  checkpoint: Checkpoint,
  file: string | undefined,
  inputs: ExtraInputs,
): Promise<Mapping> {
  const stored = weightsAsStored(checkpoint).values();
  if (file === undefined) return { name: 'identity', ...applyMap(stored, []) };
  const { name, text } = await inputs.text(file);
  const { steps } = parseMap(text, name);
  return { name, ...completed(checkpoint, applyMap(stored, steps)) };
}
