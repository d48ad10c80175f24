// A job on Slurm: its parts are submitted as a job array, with a join that waits for them.

import { execFile } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import { accessing } from '../io/descriptor.js';
import { removeTree } from '../io/files.js';
import { destinationAt } from '../io/output/destination.js';
import { logsPath } from '../io/output/workspace.js';
import type { JobPart } from '../plan/parts.js';
import { counted, plainText } from '../text/phrases.js';
import { type JobOptions, WarningLog, type WriteOptions } from './job.js';
import type { WriteResult } from './write.js';

interface SlurmRequest {
  /** The command's name, and then the words that every part is given. */
  readonly words: readonly string[];
  readonly destination: string;
  readonly count: number;
  readonly force?: boolean;
  readonly threads?: number;
  readonly memory?: number;
  readonly sbatchOptions: readonly string[];
  /** How many parts may run at once. */
  readonly slurmParallel?: number;
  /** Set to submit one part alone. */
  readonly part?: JobPart;
  readonly dryRun?: boolean;
}

export type Planned = Pick<WriteResult, 'files' | 'warnings' | 'dryRun'>;

/** The `weightsmith` command, which each task runs. */
const MAIN = fileURLToPath(new URL('../cli/main.js', import.meta.url));
/** A URL with a login or a query, alone or after a flag. */
const SECRET_URL = /^(--[\w-]+=)?https?:\/\/.*[@?#]/is;

const SLURM_THREADS = [
  `threads=\${SLURM_CPUS_PER_TASK:-\${SLURM_CPUS_ON_NODE:-1}}`,
  'limits+=(--threads "$((threads < 256 ? threads : 256))")',
];
const SLURM_MEMORY = [
  `mebibytes=\${SLURM_MEM_PER_NODE:-$((\${SLURM_MEM_PER_CPU:-0} * \${SLURM_CPUS_ON_NODE:-1}))}`,
  `if ((mebibytes > 0)); then limits+=(--memory "\${mebibytes}MiB"); fi`,
];

/** No word spans lines, since sbatch refuses CRLF in a script and looks for directives at the start of any line. */
export function shellWord(word: string): string {
  if (/^[\w./:=+,@-]+$/.test(word)) return word;
  if (plainText(word) === word) return `'${word.replaceAll("'", `'\\''`)}'`;
  const spelled = [...Buffer.from(word)].map((byte) => {
    const character = String.fromCharCode(byte);
    return /[\w ./-]/.test(character) ? character : `\\x${byte.toString(16).padStart(2, '0')}`;
  });
  return `$'${spelled.join('')}'`;
}

function script({ threads, memory }: SlurmRequest, command: string, words: readonly string[]): string {
  const given = [
    ...(threads === undefined ? [] : [`--threads ${threads}`]),
    ...(memory === undefined ? [] : [`--memory ${memory}`]),
  ];
  const program = [process.execPath, MAIN, command].map(shellWord);
  const lines = [
    '#!/usr/bin/env bash',
    'set -e',
    `cd ${shellWord(process.cwd())}`,
    `limits=(${given.join(' ')})`,
    ...(threads === undefined ? SLURM_THREADS : []),
    ...(memory === undefined ? SLURM_MEMORY : []),
    ['exec', ...program, `"\${limits[@]}"`, ...words].join(' '),
  ];
  return `${lines.join('\n')}\n`;
}

/** The two shell scripts of a job. A user's words stay text, and any that may hold a secret go into `variables`. */
export function scriptsFor(job: SlurmRequest): { parts: string; join: string; variables: Record<string, string> } {
  const [command = '', ...words] = job.words;
  const variables: Record<string, string> = {};
  const quoted = words.map((word) => {
    if (!SECRET_URL.test(word)) return shellWord(word);
    const name = `WEIGHTSMITH_URL_${Object.keys(variables).length + 1}`;
    variables[name] = word;
    return `"\${${name}:?sbatch must export this variable}"`;
  });
  return {
    parts: script(job, command, ['--part', `"\${SLURM_ARRAY_TASK_ID:?}/${job.count}"`, ...quoted]),
    join: script(job, 'join', [...(job.force ? ['--force'] : []), '--', shellWord(job.destination)]),
    variables,
  };
}

/** Those that would undo the array, or keep its id from us. */
const RESERVED = /^(--(array|wrap|wait|test-only|quiet|help|usage|version)(=|$)|-[aWQhV])/;

function checkSbatchOption(option: string): void {
  if (!/^--?[a-z]/i.test(option)) {
    throw new WeightsmithError('usage', `--sbatch takes one option, as in --sbatch=--time=2:00:00, not "${option}".`);
  }
  if (RESERVED.test(option)) {
    const found = `--sbatch=${option} does not go with --slurm, which makes the array itself and needs its id at once.`;
    const remedy = /^(--array|-a)/.test(option)
      ? 'To limit how many parts run at once, pass --slurm-parallel K.'
      : 'Leave it out, or submit the scripts that --dry-run prints.';
    throw new WeightsmithError('usage', `${found} ${remedy}`);
  }
}

export interface SlurmJob {
  /** Absent in a dry run. */
  readonly id?: string;
  readonly options: readonly string[];
  readonly script: string;
}

/** Gives the job's id. `title` says what is submitted, for messages. What else sbatch says is a warning. */
function sbatch(title: string, { options, script }: SlurmJob, warnings: WarningLog, variables = {}): Promise<string> {
  return new Promise((resolve, reject) => {
    const fail = (message: string): void => reject(new WeightsmithError('slurm-failed', message));
    const child = execFile('sbatch', options, { env: { ...process.env, ...variables } }, (error, stdout, stderr) => {
      const said = stderr.trim().replace(/\s*\n\s*/g, ' ');
      // A cluster's name may follow the id, and a site's wrapper may print lines of its own.
      const id = /^(\d+)(;\S+)?$/m.exec(stdout)?.[1];
      if (typeof error?.code === 'string') {
        const cause = error.code === 'ENOENT' ? 'is not on PATH' : `cannot be run (${error.code})`;
        fail(`sbatch ${cause}. Run this on a machine that submits to Slurm, or run each --part I/N yourself.`);
      } else if (error) {
        const cause = said || `it ended with ${error.signal ?? `status ${error.code}`}`;
        fail(`sbatch refused ${title}: ${cause.replace(/\.$/, '')}. Check the --sbatch options and the cluster.`);
      } else if (id === undefined) {
        fail(
          `sbatch printed "${stdout.trim()}" for ${title}, where a job id was expected. Look for the job with squeue.`,
        );
      } else {
        if (said) warnings.add([{ code: 'sbatch', message: said }]);
        resolve(id);
      }
    });
    // One that refuses its options does not read the script.
    child.stdin?.on('error', () => undefined).end(script);
  });
}

export interface Submitted {
  readonly count: number;
  /** The numbers of the parts in the array. */
  readonly parts: readonly number[];
  readonly array: SlurmJob;
  readonly join: SlurmJob;
  /** A folder. Absent where the user told sbatch where they go. */
  readonly logs?: string;
  readonly retry: string;
}

function checkRequest({ count, part, slurmParallel, sbatchOptions }: SlurmRequest): void {
  if (count < 1) throw new WeightsmithError('usage', '--slurm takes the number of parts, which is at least 1.');
  if (slurmParallel === 0) throw new WeightsmithError('usage', '--slurm-parallel must be at least 1.');
  if (part && part.count !== count) {
    const found = `--part ${part.index}/${part.count} is not one of the parts of --slurm ${count}.`;
    throw new WeightsmithError('usage', `${found} Give both the same N.`);
  }
  for (const option of sbatchOptions) checkSbatchOption(option);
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

async function submit(request: SlurmRequest, warnings: WarningLog): Promise<Submitted> {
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
  const joinAfter = (id: string): SlurmJob => ({
    options: optionsWith('join.log', `--dependency=afterok:${id},singleton`, '--kill-on-invalid-dep=yes'),
    script: scripts.join,
  });
  const parts = part ? [part.index] : Array.from({ length: count }, (_, before) => before + 1);
  const retry = `If a part fails or is cancelled, Slurm cancels the join. To retry part I, run the same command with --part I/${count}, which submits that part and a new join.`;
  const facts = { count, parts, logs, retry };
  if (dryRun) return { ...facts, array, join: joinAfter('ARRAY_ID') };

  const isNew = logs !== undefined && !fs.existsSync(logs);
  if (isNew) accessing('write', logs, () => fs.mkdirSync(logs, { recursive: true }));
  const arrayId = await sbatch('the parts', array, warnings, variables).catch((error: unknown) => {
    if (isNew) removeTree(logs);
    throw error;
  });
  const join = joinAfter(arrayId);
  const joinId = await sbatch('the join', join, warnings).catch((error: unknown) => {
    throw strandedArray(error, arrayId, request);
  });
  return { ...facts, array: { id: arrayId, ...array }, join: { id: joinId, ...join } };
}

/** Gives the plan of the whole job, as a dry run does, and what was submitted. */
export async function submitToSlurm<Result extends Planned>(
  request: SlurmRequest & { run(options: WriteOptions): Promise<Result> },
  hooks: JobOptions,
): Promise<Result & { readonly slurm: Submitted }> {
  checkRequest(request);
  const { run, count, part, force, dryRun = false } = request;
  // A part's plan shows that the job can be shared. Only the whole one looks at the destination, and at all the disk.
  await run({ signal: hooks.signal, dryRun: true, part: part ?? { index: 1, count } });
  const planned = await run({ ...hooks, dryRun: true, part: undefined, force });
  const warnings = new WarningLog(hooks.onWarning);
  const files = planned.files.filter(({ tensors }) => tensors.length > 0).length;
  if (count > files) {
    const found = `There are ${count} parts for ${counted(files, 'file')} of weights, so some parts will have none.`;
    warnings.add([{ code: 'spare-parts', message: `${found} Ask for fewer parts, or for more files.` }]);
  }
  throwIfAborted(hooks.signal);
  const slurm = await submit(request, warnings);
  return { ...planned, dryRun, warnings: [...planned.warnings, ...warnings.all], slurm };
}
