// `--map`: reads a map file, applies it to a checkpoint, and adds its audit to the plan.
import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { unwrappedAgain, weightsAsStored } from '../../checkpoint/training-state.js';
import { type ErrorCode, WeightsmithError } from '../../errors.js';
import type { Destination } from '../../io/output/destination.js';
import { type Plan, recordFile } from '../../plan/plan.js';
import type { ExtraInputs } from '../../run/inputs.js';
import { droppedWarnings } from '../../tensor/draft.js';
import { applyMap, type Mapping } from './apply.js';
import { auditRecord } from './audit.js';
import { completed, mappedCheckpoint } from './checkpoint.js';
import { parseMap } from './parse.js';

/** Reads a map and applies it. Without one, every tensor stays as it is. */
export async function mappingOf(
  checkpoint: Checkpoint,
  file: string | undefined,
  inputs: ExtraInputs,
): Promise<Mapping> {
  const stored = weightsAsStored(checkpoint).values();
  if (file === undefined) return { name: 'identity', ...applyMap(stored, []) };
  const { name, text } = await inputs.text(file);
  return { name, ...completed(checkpoint, applyMap(stored, parseMap(text, name))) };
}

/** These name a tensor and its shape, which the user would look for in the source in vain. */
const MISFITS: readonly ErrorCode[] = ['bad-shape', 'missing-tensor', 'unexpected-tensor'];

/** The source as `--map` leaves it. */
export async function applyMapFile(
  source: Checkpoint,
  file: string,
  inputs: ExtraInputs,
): Promise<{ mapping: Mapping; checkpoint: Checkpoint }> {
  const mapping = await mappingOf(source, file, inputs);
  return { mapping, checkpoint: unwrappedAgain(mappedCheckpoint(source, mapping)) };
}

/** The same, for a job that writes. */
export async function withMap(source: Checkpoint, file: string, destination: Destination, inputs: ExtraInputs) {
  const { mapping, checkpoint } = await applyMapFile(source, file, inputs);

  /** Runs a planner of `checkpoint`, and adds what the map dropped, its warnings and its audit. */
  async function planWith(planner: () => Promise<Plan>): Promise<Plan> {
    const plan = await planner().catch((error: unknown) => {
      if (!(error instanceof WeightsmithError && MISFITS.includes(error.code))) throw error;
      throw new WeightsmithError(error.code, `After the steps of ${mapping.name}: ${error.message}`, { cause: error });
    });
    const name = `${destination.kind === 'file' ? path.basename(destination.path) : 'weightsmith'}.audit.json`;
    // The audit of an earlier run may be among the source's side files.
    const files = plan.files.filter((file) => file.name !== name);
    const record = await auditRecord(source, mapping, { sideFiles: files.map((file) => file.name) });
    const dropped = mapping.dropped.map(({ tensor, reason }) => ({
      name: tensor.depth === 0 ? tensor.sources[0].name : tensor.name,
      reason,
    }));
    return {
      ...plan,
      files: [...files, recordFile(name, record)],
      dropped: [...dropped, ...plan.dropped],
      warnings: [...record.warnings, ...checkpoint.warnings, ...droppedWarnings(dropped), ...plan.warnings],
    };
  }
  return { checkpoint, planWith };
}
