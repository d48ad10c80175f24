// Plans a job, and then submits its parts as a job array, with a join that waits for them.
import fs from 'node:fs';
import path from 'node:path';
import { throwIfAborted, type Warning, WeightsmithError } from '../errors.js';
import { explainSystemError } from '../io/descriptor.js';
import { removeTree } from '../io/files.js';
import { destinationAt } from '../io/output/destination.js';
import { logsPath } from '../io/output/workspace.js';
import type { JobPart } from '../plan/parts.js';
import { type JobOptions, WarningLog } from '../run/job.js';
import type { WriteOptions, WriteResult } from '../run/write.js';
import { retryAdvice, type Submitted, sparePartsWarnings } from './slurm-report.js';
import { checkSbatchOption, sbatch } from './slurm-sbatch.js';
import { type ScriptedJob, scriptsFor, shellWord } from './slurm-scripts.js';

interface SlurmRequest extends ScriptedJob {
  readonly sbatchOptions: readonly string[];
  /** How many parts may run at once. */
  readonly slurmParallel?: number;
  /** Set to submit one part alone. */
  readonly part?: JobPart;
  readonly dryRun?: boolean;
  run(options: WriteOptions): Promise<WriteResult>;
}

/** The plan of the whole job, as a dry run gives it, and what was submitted. */
type SlurmResult = WriteResult & { readonly slurm: Submitted };

function checkRequest({ count, part, slurmParallel, sbatchOptions }: SlurmRequest): void {
  if (count < 1) throw new WeightsmithError('usage', '--slurm takes the number of parts, which is at least 1.');
  if (slurmParallel === 0) throw new WeightsmithError('usage', '--slurm-parallel must be at least 1.');
  if (part && part.count !== count) {
    const found = `--part ${part.index}/${part.count} is not one of the parts of --slurm ${count}.`;
    throw new WeightsmithError('usage', `${found} Give both the same N.`);
  }
  for (const option of sbatchOptions) checkSbatchOption(option);
}

/** A part's plan shows that the job can be shared. Only the whole one looks at the destination, and at all the disk. */
async function plan({ run, count, part, force }: SlurmRequest, hooks: JobOptions): Promise<WriteResult> {
  await run({ signal: hooks.signal, dryRun: true, part: part ?? { index: 1, count } });
  return run({ ...hooks, dryRun: true, part: undefined, force });
}

/** sbatch reads `%` as a pattern, but reads none in a path with a backslash. Such a job has one log for all. */
function logOption(folder: string, pattern: string): string {
  if (folder.includes('\\')) return `--output=${path.join(folder.replaceAll('\\', '\\\\'), 'all.log')}`;
  return `--output=${path.join(folder.replaceAll('%', '%%'), pattern)}`;
}

function strandedArray(error: unknown, id: string, { destination, force }: SlurmRequest): unknown {
  if (!(error instanceof WeightsmithError)) return error;
  const join = `weightsmith join ${shellWord(destination)}${force ? ' --force' : ''}`;
  const remedy = `Run \`${join}\` once they are done, or stop them with \`scancel ${id}\`.`;
  return new WeightsmithError(error.code, `${error.message} The parts are queued as job array ${id}. ${remedy}`);
}

function makeLogsFolder(folder: string): void {
  try {
    fs.mkdirSync(folder, { recursive: true });
  } catch (error) {
    throw explainSystemError(error, 'write', folder);
  }
}

async function submit(request: SlurmRequest, warn: (warning: Warning) => void): Promise<Submitted> {
  const { count, part, slurmParallel, sbatchOptions, dryRun } = request;
  const { variables, ...scripts } = scriptsFor(request);
  const folder = logsPath(destinationAt(request.destination, 'folder').path);
  const logs = sbatchOptions.some((option) => /^(--output(=|$)|-o)/.test(option)) ? undefined : folder;
  // The later of two options wins, so the user's beat the defaults and not what the job rests on.
  const optionsWith = (log: string, ...needed: string[]): string[] => [
    '--parsable',
    `--job-name=${path.basename(folder).replace(/^\.|-logs$/g, '')}`,
    '--open-mode=append',
    ...(logs === undefined ? [] : [logOption(logs, log)]),
    ...sbatchOptions,
    ...needed,
  ];
  const throttle = slurmParallel === undefined ? '' : `%${Math.min(slurmParallel, count)}`;
  const array = {
    options: optionsWith('part-%a.log', `--array=${part?.index ?? `1-${count}${throttle}`}`),
    script: scripts.parts,
  };
  // `singleton` waits for earlier jobs of the same name: after a retry, for the parts that the first array still runs.
  const joinAfter = (id: string): Submitted['join'] => ({
    options: optionsWith('join.log', `--dependency=afterok:${id},singleton`, '--kill-on-invalid-dep=yes'),
    script: scripts.join,
  });
  const parts = part ? [part.index] : Array.from({ length: count }, (_, before) => before + 1);
  const facts = { count, parts, logs, retry: retryAdvice(count) };
  if (dryRun) return { ...facts, array, join: joinAfter('ARRAY_ID') };

  const isNew = logs !== undefined && !fs.existsSync(logs);
  if (isNew) makeLogsFolder(logs);
  const arrayId = await sbatch({ title: 'the parts', ...array, variables }, warn).catch((error: unknown) => {
    if (isNew) removeTree(logs);
    throw error;
  });
  const join = joinAfter(arrayId);
  const joinId = await sbatch({ title: 'the join', ...join }, warn).catch((error: unknown) => {
    throw strandedArray(error, arrayId, request);
  });
  return { ...facts, array: { id: arrayId, ...array }, join: { id: joinId, ...join } };
}

export async function submitToSlurm(request: SlurmRequest, hooks: JobOptions): Promise<SlurmResult> {
  checkRequest(request);
  const planned = await plan(request, hooks);
  const warnings = new WarningLog(hooks.onWarning);
  warnings.add(sparePartsWarnings(request.count, planned.files.filter(({ tensors }) => tensors.length > 0).length));
  throwIfAborted(hooks.signal);
  const slurm = await submit(request, (warning) => warnings.add([warning]));
  return { ...planned, dryRun: request.dryRun ?? false, warnings: [...planned.warnings, ...warnings.all], slurm };
}
