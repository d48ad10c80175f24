import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../errors.js';
import { mlxDraft } from './draft.js';

/**
 * Shapes fix only the product of bits and group size, so 8 bits in groups of 32 pass for 4 in groups of 64.
 * Where the model is whole and has a table, each matrix's width tells them apart.
 */
export function checkAffineShapes(checkpoint: HfCheckpoint): void {
  if (![...checkpoint.weights.values()].some(({ subtensors }) => subtensors)) return;
  try {
    mlxDraft(checkpoint);
  } catch (error) {
    if (!(error instanceof WeightsmithError) || error.code === 'bad-shape') throw error;
  }
}
