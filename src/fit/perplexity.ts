// Calls llama-perplexity, on passages of the user's text.

import { spawn } from 'node:child_process';
import path from 'node:path';
import { isatty } from 'node:tty';
import { WeightsmithError } from '../errors.js';
import { statIfPresent } from '../io/local.js';

const PROGRAM = process.platform === 'win32' ? 'llama-perplexity.exe' : 'llama-perplexity';
const HOW_TO_GET =
  'Get llama.cpp from https://github.com/ggml-org/llama.cpp/releases, with `brew install llama.cpp` or with ' +
  '`conda install -c conda-forge llama.cpp`, and put it on PATH or name its folder with --llama-cpp.';

/** Tokens in a chunk. The second half of each is scored. */
export const CHUNK_TOKENS = 256;
export const MAX_CHUNKS = 8;
/** It holds the logits of a whole batch. */
const BATCH_TOKENS = 512;
const KEPT_OUTPUT = 16_384;

/** `folder` may be that of a release, of an installation or of a source tree that has been built. */
export function findPerplexity(folder: string | undefined): string {
  const places =
    folder === undefined
      ? (process.env.PATH ?? '').split(path.delimiter).filter((place) => place !== '')
      : [folder, path.join(folder, 'bin'), path.join(folder, 'build', 'bin')];
  const found = places.map((place) => path.resolve(place, PROGRAM)).find((file) => statIfPresent(file)?.isFile());
  if (found !== undefined) return found;
  const where = folder === undefined ? 'on PATH' : `in ${folder}, or in bin or build/bin there`;
  throw new WeightsmithError('llama-cpp-missing', `--measure needs ${PROGRAM}, which is not ${where}. ${HOW_TO_GET}`);
}

interface PerplexityCall {
  readonly program: string;
  readonly model: string;
  /** The file of the unchanged model's logits. */
  readonly logits: string;
  readonly threads: number | undefined;
  readonly signal: AbortSignal;
}

function failure(program: string, what: string, output: string): WeightsmithError {
  const lines = output.split(/\r?\n/).filter((line) => line.trim() !== '');
  const said = lines.length === 0 ? '' : ` It said: "${lines.slice(-4).join(' / ').slice(-600)}".`;
  const remedy = 'Check that this llama.cpp can run the model, or leave out --measure.';
  return new WeightsmithError('llama-cpp-failed', `${program} ${what}.${said} ${remedy}`);
}

/** Gives the end of what it printed. Settles only once the process is gone, so that its files can be removed. */
function run({ program, model, logits, threads, signal }: PerplexityCall, more: readonly string[]): Promise<string> {
  const words = ['-m', model, '-c', CHUNK_TOKENS, '-b', BATCH_TOKENS, '--kl-divergence-base', logits, ...more];
  if (threads !== undefined) words.push('-t', threads);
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
      });
    }
    child.on('error', (error) => {
      startError = error;
    });
    child.on('close', (status, killedBy) => {
      const output = `${printed.stdout}\n${printed.stderr}`;
      if (signal.aborted) reject(signal.reason);
      else if (startError) reject(failure(program, `cannot be run (${startError.message})`, ''));
      else if (status !== 0) reject(failure(program, `ended with ${killedBy ?? `status ${status}`}`, output));
      else resolve(output);
    });
  });
}

/** Runs the model on the text, and saves its logits. `textName` is how messages call the text. */
export async function saveLogits(call: PerplexityCall, textFile: string, textName: string): Promise<void> {
  const output = await run(call, ['-f', textFile, '--no-escape', '--chunks', String(MAX_CHUNKS)]);
  // It reports both of these failures with a status of 0.
  const tokens = /tokenizes to only (\d+) tokens/.exec(output)?.[1];
  if (tokens !== undefined) {
    const found = `${textName} has ${tokens} tokens, and --measure needs at least ${2 * CHUNK_TOKENS}.`;
    throw new WeightsmithError('usage', `${found} Give it 10 kB of text or more.`);
  }
  if (!statIfPresent(call.logits)?.size) throw failure(call.program, 'saved no logits', output);
}

/** The model's mean KL divergence from the saved logits. */
export async function meanDivergence(call: PerplexityCall): Promise<number> {
  const output = await run(call, ['--kl-divergence']);
  const divergence = Number(/^Mean\s+KLD:\s*(\S+)/m.exec(output)?.[1]);
  if (!Number.isFinite(divergence)) throw failure(call.program, 'gave no finite mean KL divergence', output);
  return divergence;
}

/** Somewhat more than a chunk's worth of English. */
const PASSAGE_CHARACTERS = 1200;

/** A long text is cut down to evenly spaced passages, since its start alone may be all of one kind. */
export function passagesOf(written: string): string {
  const text = written.replace(/\r\n?/g, '\n');
  if (text.length <= MAX_CHUNKS * PASSAGE_CHARACTERS) return text;
  const passages = Array.from({ length: MAX_CHUNKS }, (_, index) => {
    const start = Math.floor((index * text.length) / MAX_CHUNKS);
    return text.slice(start, start + PASSAGE_CHARACTERS);
  });
  return passages.join('\n');
}
