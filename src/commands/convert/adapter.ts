// `convert ADAPTER out.gguf`: an adapter by itself, for llama.cpp to apply as it runs.
import { type Checkpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { isAdapter } from '../../checkpoint/training-state.js';
import { WeightsmithError } from '../../errors.js';
import { gguf } from '../../formats/gguf/index.js';
import type { Target } from '../../formats/shared/format.js';
import { typeNameWarnings } from '../../formats/target.js';
import type { Job, WriteOptions } from '../../run/job.js';
import { declaredOptions } from '../../run/options.js';
import { type PlannedJob, recordedOptions } from '../shared/command.js';
import { CONVERT_OPTIONS, type ConvertOptions } from './options.js';

/** The other options are for whole models. */
const ADAPTER_OPTIONS = ['to', 'type', 'base', 'name', 'strict', 'allowNonFinite', 'allowRequantize'];

const usage = (message: string): WeightsmithError => new WeightsmithError('usage', message);

/** The source, if the job is to write it as a GGUF adapter. `--base` is refused in any other job. */
export function adapterToWrite(source: Checkpoint, target: Target, base: string | undefined): HfCheckpoint | undefined {
  const adapter = source.dialect !== 'gguf' && isAdapter(source) ? source : undefined;
  if (adapter && target.format === gguf) return adapter;
  if (base === undefined) return undefined;
  if (adapter) throw usage('--base is for writing an adapter as GGUF. Name a .gguf file, or leave --base out.');
  const found = `--base names the model that an adapter was trained on, but ${locationOf(source)} is no PEFT or MLX adapter.`;
  throw usage(`${found} Give the adapter as the source, or to merge one into this model, name it with --lora.`);
}

function refuseModelOptions(options: ConvertOptions): void {
  const given: Record<string, unknown> = declaredOptions(options, CONVERT_OPTIONS);
  const flags = Object.entries(CONVERT_OPTIONS)
    .filter(([name]) => given[name] && !ADAPTER_OPTIONS.includes(name))
    .map(([, { flags }]) => flags?.[0]?.usage.replace(/ .*/, ''));
  if (flags.length === 0) return;
  const remedy = 'To write a whole model, give the base as the source and name the adapter with --lora.';
  throw usage(`The source is an adapter, to which ${flags.join(' and ')} cannot apply. ${remedy}`);
}

export async function planAdapterJob(
  job: Job<ConvertOptions & WriteOptions>,
  checkpoint: HfCheckpoint,
  target: Target,
): Promise<PlannedJob> {
  const { options, inputs } = job;
  refuseModelOptions(options);
  const { planGgufAdapter } = await import('../../transforms/lora/gguf/index.js');
  const { plan, baseOrigin } = await planGgufAdapter(checkpoint, options.base, target, inputs);
  const recorded = {
    ...recordedOptions(options, CONVERT_OPTIONS),
    base: options.base === undefined ? undefined : baseOrigin,
    to: gguf.name,
    type: target.preset?.name.toLowerCase(),
    sourceName: target.sourceName,
  };
  return {
    job: { ...job, checkpoint, destination: target.destination, request: { command: 'convert', options: recorded } },
    plan: { ...plan, warnings: [...plan.warnings, ...typeNameWarnings({ ...target, format: gguf }, plan)] },
  };
}
