import { type Checkpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { trainingFault } from '../../checkpoint/training-state.js';
import { ENGINE_QUANTIZATION, EXPERT_BITS } from '../../containers/flat.js';
import { WeightsmithError } from '../../errors.js';
import { planPack } from '../../formats/flash-moe/plan.js';
import { destinationAt } from '../../io/output/destination.js';
import { architectureOfConfig, declaredType } from '../../models/index.js';
import { qwen35Moe } from '../../models/qwen35.js';
import { affineTypeName, parseAffineScheme } from '../../quant/mlx/index.js';
import { checkJobOptions, type Job, openSource } from '../../run/job.js';
import type { WriteResult } from '../../run/write.js';
import { type PlannedJob, recordedOptions, runCommand, type WritingCommand } from '../shared/command.js';
import { PACK_OPTIONS, type PackOptions } from './options.js';

function checkOptions({ type, expertBits }: PackOptions): void {
  const engineType = affineTypeName(ENGINE_QUANTIZATION);
  const scheme = type === undefined ? ENGINE_QUANTIZATION : parseAffineScheme(type);
  if (!scheme || affineTypeName(scheme) !== engineType) {
    throw new WeightsmithError('usage', `flash-moe reads only ${engineType}, not "${type}".`);
  }
  if (expertBits !== undefined && !EXPERT_BITS.includes(expertBits)) {
    throw new WeightsmithError('usage', `--expert-bits takes ${EXPERT_BITS.join(' or ')}, not ${expertBits}.`);
  }
}

function checkPackable(checkpoint: Checkpoint): asserts checkpoint is HfCheckpoint {
  const { config } = checkpoint;
  const fault = checkpoint.dialect === 'gguf' ? undefined : trainingFault(checkpoint);
  if (fault) throw fault;
  if (config instanceof Error) throw config;
  if (config && architectureOfConfig(config) === qwen35Moe) return;
  const found = config ? `is of the type "${declaredType(config)}"` : 'has no config.json';
  throw new WeightsmithError(
    'unknown-architecture',
    `${locationOf(checkpoint)} ${found}. flash-moe runs only qwen3_5_moe, from an MLX or a float model.`,
  );
}

async function planJob(job: Job<PackOptions>, source: string, location: string): Promise<PlannedJob> {
  checkOptions(job.options);
  const { type, experts = true, expertBits = ENGINE_QUANTIZATION.bits, signal, ...others } = job.options;
  const destination = destinationAt(location, 'folder');
  const checkpoint = await openSource(job, source);
  checkPackable(checkpoint);
  const matrix = await job.inputs.importanceMatrix(others.imatrix);
  const quantizesOnRequest = type !== undefined;
  const plan = await planPack(checkpoint, { experts, expertBits, quantizesOnRequest, matrix, signal });
  const settled = { type: type?.toLowerCase(), experts, expertBits, ...others };
  const request = { command: 'pack', options: recordedOptions(settled, PACK_OPTIONS) };
  return { job: { ...job, checkpoint, destination, request, importanceFile: matrix?.source }, plan };
}

export const PACK: WritingCommand<PackOptions> = { options: PACK_OPTIONS, plan: planJob };

/** Writes all that flash-moe's engine loads, for a Qwen3.5 mixture of experts. */
export async function pack(source: string, destination: string, options: PackOptions = {}): Promise<WriteResult> {
  checkJobOptions(options, PACK_OPTIONS);
  return runCommand(PACK, source, destination, options);
}
