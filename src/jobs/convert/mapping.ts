import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import type { Destination } from '../../io/output/destination.js';
import { literalFile, type Plan } from '../../plan/plan.js';
import { droppedWarnings } from '../draft.js';
import type { ExtraInputs } from '../inputs.js';
import type { Target } from './options.js';

export interface MappedSource {
  readonly checkpoint: Checkpoint;
  /** Adds what the map dropped, its warnings and its audit to the plan that was made of `checkpoint`. */
  completePlan(plan: Plan): Promise<Plan>;
}

function auditName(destination: Destination): string {
  return `${destination.kind === 'file' ? path.basename(destination.path) : 'weightsmith'}.audit.json`;
}

/** The source as `--map` leaves it. */
export async function withMap(source: Checkpoint, target: Target, inputs: ExtraInputs): Promise<MappedSource> {
  if (target.map === undefined) return { checkpoint: source, completePlan: async (plan) => plan };
  // Loaded late, so that a run without a map does not pay for the YAML reader.
  const { mappingOf } = await import('../audit/mapping.js');
  const { mappedCheckpoint } = await import('../../plan/map/checkpoint.js');
  const { auditRecord } = await import('../audit/record.js');
  const mapping = await mappingOf(source, target.map, inputs);
  const checkpoint = mappedCheckpoint(source, mapping);

  async function completePlan(plan: Plan): Promise<Plan> {
    const name = auditName(target.destination);
    // The audit of an earlier run may be among the source's side files.
    const files = plan.files.filter((file) => file.name !== name);
    const record = await auditRecord(source, mapping, { sideFiles: files.map((file) => file.name) });
    const dropped = mapping.dropped.map(({ tensor, reason }) => ({
      name: tensor.depth === 0 ? tensor.sources[0].name : tensor.name,
      reason,
    }));
    return {
      ...plan,
      files: [...files, literalFile(name, `${JSON.stringify(record, null, 2)}\n`)],
      dropped: [...dropped, ...plan.dropped],
      warnings: [...record.warnings, ...checkpoint.warnings, ...droppedWarnings(dropped), ...plan.warnings],
    };
  }
  return { checkpoint, completePlan };
}
