// What a command that writes a model is to the rest of the program. Each has a folder, and a line in ../index.ts.

import type { Plan } from '../../plan/plan.js';
import { fileNameOf } from '../../run/inputs.js';
import { type Job, type WriteJob, type WriteOptions, withJob } from '../../run/job.js';
import { type Declarations, declaredOptions } from '../../run/options.js';
import { type WriteResult, writePlan } from '../../run/write.js';

export interface PlannedJob {
  readonly job: WriteJob;
  readonly plan: Plan;
}

export interface WritingCommand<Options extends WriteOptions = WriteOptions, Place = string> {
  /** The options that decide the output. A receipt records them, and a replay reads them from there. */
  readonly options: Declarations;
  /** Opens the source and works out every file, from headers. The plan can be carried out until the job ends. */
  plan(job: Job<Options>, source: string, destination: Place): Promise<PlannedJob>;
}

/** By the name that receipts record. Each is loaded when it is asked for. */
export type WritingCommands = Readonly<Record<string, () => Promise<WritingCommand>>>;

export function runCommand<Options extends WriteOptions, Place>(
  command: WritingCommand<Options, Place>,
  source: string,
  destination: Place,
  options: Options,
): Promise<WriteResult> {
  return withJob(options, async (job) => {
    const planned = await command.plan(job, source, destination);
    return writePlan(planned.job, planned.plan);
  });
}

/** The declared options as a receipt has them: in the order given, and with input files by their bare names. */
export function recordedOptions(options: object, declared: Declarations): Record<string, unknown> {
  const entries = Object.entries(declaredOptions(options, declared)).map(([name, value]) => {
    const renameFiles = declared[name]?.renameFiles;
    if (!renameFiles) return [name, value];
    const isAbsent = value === undefined || value === null;
    return [name, isAbsent ? undefined : renameFiles(value, (file) => fileNameOf(file) ?? file)];
  });
  return Object.fromEntries(entries);
}
