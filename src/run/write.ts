// Carries out a plan, and describes what was written.
import type { Warning } from '../errors.js';
import { groupBy } from '../group-by.js';
import { explainSystemError } from '../io/descriptor.js';
import { checkPart, type JobPart, planOfPart } from '../plan/parts.js';
import { checkPlanLimits, describeTensor, type Plan, type TensorDescription } from '../plan/plan.js';
import { Execution } from './execution.js';
import { checkInterrupted, type WriteJob } from './job.js';
import type { Receipt } from './receipt.js';
import { type SizedTensor, type Summary, summarize } from './summary.js';

export interface WriteResult extends Summary {
  readonly dryRun: boolean;
  readonly files: readonly {
    readonly name: string;
    readonly bytes: number;
    readonly tensors: readonly TensorDescription[];
  }[];
  readonly dropped: Plan['dropped'];
  readonly warnings: readonly Warning[];
  /** Set for a part. All else then tells of its files alone. */
  readonly part?: JobPart;
  /** Absent in a dry run. */
  readonly receipt?: Receipt;
}

/** One for each weight, however many tensors it is stored in. */
export function weightsOf({ files }: Plan): SizedTensor[] {
  const tensors = files.flatMap((file) => file.tensors);
  const subtensors = groupBy(
    tensors.filter(({ subtensor }) => subtensor),
    ({ subtensor }) => subtensor?.weight.name ?? '',
  );
  const joined = [...subtensors.values()].map((members) => ({
    ...(members[0].subtensor?.weight ?? members[0]),
    bytes: members.reduce((sum, { bytes }) => sum + bytes, 0),
  }));
  return [...tensors.filter(({ subtensor }) => !subtensor), ...joined];
}

/** Checks a plan against its destination and, unless this is a dry run, carries it out. */
export async function writePlan(job: WriteJob, whole: Plan): Promise<WriteResult> {
  const { dryRun = false, part } = job.options;
  await checkInterrupted(job.options.signal);
  checkPlanLimits(whole, job.destination.location);
  if (part) checkPart(part);
  const plan = part ? planOfPart(whole, part) : whole;
  const summary = summarize(weightsOf(whole), whole.files);
  const execution = new Execution(job, { whole, plan, summary });
  let receipt: Receipt | undefined;
  try {
    if (dryRun) await execution.rehearse();
    else receipt = await execution.run();
  } catch (error) {
    throw explainSystemError(error, 'write', job.destination.location);
  }
  return {
    dryRun,
    ...(part ? { part, ...summarize(weightsOf(plan), plan.files) } : summary),
    files: plan.files.map(({ name, bytes, tensors }) => ({ name, bytes, tensors: tensors.map(describeTensor) })),
    dropped: plan.dropped,
    warnings: job.warnings.all,
    receipt,
  };
}
