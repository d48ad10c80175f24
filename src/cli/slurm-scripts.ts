// The two shell scripts of a job on Slurm. Whatever a user's words hold, they stay text.
import { fileURLToPath } from 'node:url';
import { plainText } from '../text/phrases.js';

export interface ScriptedJob {
  /** The command's name, and then the words that every part is given. */
  readonly words: readonly string[];
  readonly destination: string;
  readonly count: number;
  readonly force?: boolean;
  readonly threads?: number;
  readonly memory?: number;
}

interface Scripts {
  readonly parts: string;
  readonly join: string;
  /** Words that may hold a secret. They reach the tasks through the environment. */
  readonly variables: Readonly<Record<string, string>>;
}

const MAIN = fileURLToPath(new URL('./main.js', import.meta.url));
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

function script({ threads, memory }: ScriptedJob, command: string, words: readonly string[]): string {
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

export function scriptsFor(job: ScriptedJob): Scripts {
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
