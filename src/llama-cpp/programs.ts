// Finds and runs llama.cpp's programs. weightsmith runs no model itself.

import { spawn } from 'node:child_process';
import path from 'node:path';
import { isatty } from 'node:tty';
import { interrupted, WeightsmithError } from '../errors.js';
import { statIfPresent } from '../io/local.js';
import type { JobOptions } from '../run/job.js';

const HOW_TO_GET =
  'Get llama.cpp from https://github.com/ggml-org/llama.cpp/releases, with `brew install llama.cpp` or with ' +
  '`conda install -c conda-forge llama.cpp`, and put it on PATH or name its folder with --llama-cpp.';

const KEPT_OUTPUT = 16_384;

/**
 * @param folder That of a release, of an installation or of a source tree that has been built. By default, PATH.
 * @param user The command or flag that needs the program.
 */
export function findProgram(name: string, folder: string | undefined, user: string): string {
  const fileName = process.platform === 'win32' ? `${name}.exe` : name;
  const places =
    folder === undefined
      ? (process.env.PATH ?? '').split(path.delimiter).filter((place) => place !== '')
      : [folder, path.join(folder, 'bin'), path.join(folder, 'build', 'bin')];
  const found = places.map((place) => path.resolve(place, fileName)).find((file) => statIfPresent(file)?.isFile());
  if (found !== undefined) return found;
  const where = folder === undefined ? 'on PATH' : `in ${folder}, or in bin or build/bin there`;
  throw new WeightsmithError('llama-cpp-missing', `${user} needs ${fileName}, which is not ${where}. ${HOW_TO_GET}`);
}

export interface Call {
  readonly program: string;
  readonly model: string;
  /** For the message about a text that is too short: its name, and the tokens of a chunk. It needs two. */
  readonly text: { readonly name: string; readonly chunkTokens: number };
  readonly threads: number | undefined;
  readonly signal: AbortSignal | undefined;
  /** Hears what share of the text is done, from 0 to 1. */
  onChunk?(share: number): void;
}

/** Reports a program's way through a text of so many bytes. */
export function progressOver(activity: string, totalBytes: number, { onProgress }: JobOptions): Call['onChunk'] {
  return (share) => onProgress?.({ activity, doneBytes: Math.round(share * totalBytes), totalBytes });
}

export function failure(program: string, what: string, output: string): WeightsmithError {
  const lines = output.split(/\r?\n/).filter((line) => line.trim() !== '');
  const said = lines.length === 0 ? '' : ` It said: "${lines.slice(-4).join(' / ').slice(-600)}".`;
  const remedy = 'Check that this llama.cpp can run the model.';
  return new WeightsmithError('llama-cpp-failed', `${program} ${what}.${said} ${remedy}`);
}

/** What the programs print as a chunk ends: `[3]7.1234,`, or a row of a table that begins with its number. */
const CHUNK_DONE = /\[(\d+)\]\S+?,|^ *(\d+) +\S+ ±/gm;

function shareDone({ stdout, stderr }: Readonly<Record<'stdout' | 'stderr', string>>): number | undefined {
  const total = Number(/ over (\d+) chunks/.exec(stderr + stdout)?.[1]);
  const last = [...stdout.matchAll(CHUNK_DONE)].at(-1);
  return last && total > 0 ? Number(last[1] ?? last[2]) / total : undefined;
}

/** Gives the end of what it printed. Settles only once the process is gone, so that its files can be removed. */
export function runProgram(call: Call, more: readonly (string | number)[]): Promise<string> {
  const { program, model, threads, signal, onChunk } = call;
  const words = ['-m', model, ...more, ...(threads === undefined ? [] : ['-t', threads])];
  onChunk?.(0);
  return new Promise((resolve, reject) => {
    const child = spawn(program, words.map(String), {
      stdio: ['ignore', 'pipe', 'pipe'],
      signal,
      killSignal: 'SIGKILL',
      // Under nohup, the shell's hang-up still goes to the whole process group.
      detached: process.platform !== 'win32' && !isatty(1) && !isatty(2),
    });
    const printed = { stdout: '', stderr: '' };
    let startError: Error | undefined;
    for (const stream of ['stdout', 'stderr'] as const) {
      child[stream].setEncoding('utf8').on('data', (text: string) => {
        printed[stream] = (printed[stream] + text).slice(-KEPT_OUTPUT);
        const share = stream === 'stdout' ? shareDone(printed) : undefined;
        if (share !== undefined) onChunk?.(share);
      });
    }
    child.on('error', (error) => {
      startError = error;
    });
    child.on('close', (status, killedBy) => {
      const output = `${printed.stdout}\n${printed.stderr}`;
      const fault = tooFewTokens(output, call);
      if (signal?.aborted) reject(interrupted());
      else if (startError) reject(failure(program, `cannot be run (${startError.message})`, ''));
      else if (fault) reject(fault);
      else if (status !== 0) reject(failure(program, `ended with ${killedBy ?? `status ${status}`}`, output));
      else resolve(output);
    });
  });
}

/** llama-perplexity reports this with a status of 0. */
function tooFewTokens(output: string, { text }: Call): WeightsmithError | undefined {
  const tokens = /tokenizes to only (\d+) tokens/.exec(output)?.[1];
  if (tokens === undefined) return undefined;
  const found = `${text.name} has ${tokens} tokens, and llama.cpp needs at least ${2 * text.chunkTokens}.`;
  return new WeightsmithError('usage', `${found} Give it 10 kB of text or more.`);
}
