// Compares a model's predictions with a reference's, by llama-perplexity.

import { statIfPresent } from '../io/local.js';
import { type Call, failure, findProgram, runProgram } from './programs.js';

/** Tokens in a chunk. The second half of each is scored, but for its last token. */
export const CHUNK_TOKENS = 256;
const SCORED_TOKENS = CHUNK_TOKENS / 2 - 1;
/** It holds the logits of a whole batch. */
const BATCH_TOKENS = 512;
const FINAL_ESTIMATE = /Final estimate: PPL =/;
const SAME_TOP = /Same top p:/;

export const findPerplexity = (folder: string | undefined, user: string): string =>
  findProgram('llama-perplexity', folder, user);

export interface PerplexityCall extends Omit<Call, 'text'> {
  readonly textName: string;
  /** The file of the reference's logits. */
  readonly logits: string;
}

/** On a busy machine, some releases of llama.cpp exit before their logging thread has printed the last lines. */
const ATTEMPTS = 3;

async function run(call: PerplexityCall, more: readonly (string | number)[], lastLine: RegExp): Promise<string> {
  const text = { name: call.textName, chunkTokens: CHUNK_TOKENS };
  const words = ['-c', CHUNK_TOKENS, '-b', BATCH_TOKENS, '--kl-divergence-base', call.logits, ...more];
  for (let attempt = 1; ; attempt++) {
    const output = await runProgram({ ...call, text }, words);
    if (lastLine.test(output)) return output;
    if (attempt === ATTEMPTS) throw failure(call.program, 'ended without its figures', output);
  }
}

/** llama-perplexity stores 16 bits for each word of the vocabulary, at each scored token. */
export function logitBytes(chunks: number, vocabulary: number): number {
  return chunks * SCORED_TOKENS * vocabulary * 2;
}

/** A mean over tokens, with its standard error. */
export interface Estimate {
  readonly value: number;
  readonly error: number;
}

/** Reads what follows a label, as in `Mean    KLD:   0.0123 ±   0.0004`. */
function estimateAfter(label: RegExp, output: string, unit = 1): Estimate {
  const [, value, error] = new RegExp(`${label.source}\\s*(\\S+)(?: (?:±|\\+/-)\\s*(\\S+))?`).exec(output) ?? [];
  // An error is not a number where all tokens agree.
  return { value: Number(value) * unit, error: (Number(error) || 0) * unit };
}

export interface Baseline {
  readonly perplexity: Estimate;
  /** How many are scored. */
  readonly tokens: number;
}

/** Runs the reference on up to `chunks` of the text, and saves its logits. */
export async function saveLogits(call: PerplexityCall, textFile: string, chunks: number): Promise<Baseline> {
  const output = await run(call, ['-f', textFile, '--no-escape', '--chunks', chunks], FINAL_ESTIMATE);
  if (!statIfPresent(call.logits)?.size) throw failure(call.program, 'saved no logits', output);
  const done = Number([...output.matchAll(/\[(\d+)\]/g)].at(-1)?.[1] ?? 0);
  return { perplexity: estimateAfter(FINAL_ESTIMATE, output), tokens: done * SCORED_TOKENS };
}

export interface Quality {
  /** The mean KL divergence from the reference, in nats. */
  readonly divergence: Estimate;
  /** Its 99th percentile over the tokens. */
  readonly divergence99: number;
  /** The share of tokens, from 0 to 1, at which both models find the same one most likely. */
  readonly sameTop: Estimate;
  readonly perplexity: Estimate;
}

/** Judges a model by the saved logits. */
export async function compareLogits(call: PerplexityCall): Promise<Quality> {
  const output = await run(call, ['--kl-divergence'], SAME_TOP);
  const divergence = estimateAfter(/Mean\s+KLD:/, output);
  if (!Number.isFinite(divergence.value)) throw failure(call.program, 'gave no finite mean KL divergence', output);
  return {
    divergence,
    divergence99: estimateAfter(/99\.0%\s+KLD:/, output).value,
    sameTop: estimateAfter(SAME_TOP, output, 0.01),
    perplexity: estimateAfter(/Mean PPL\(Q\)\s+:/, output),
  };
}

/** Somewhat more than a chunk's worth of English. */
const PASSAGE_CHARACTERS = 1200;

/** A long text is cut down to evenly spaced passages, since its start alone may be all of one kind. */
export function passagesOf(written: string, chunks: number): string {
  const text = written.replace(/\r\n?/g, '\n');
  if (text.length <= chunks * PASSAGE_CHARACTERS) return text;
  const passages = Array.from({ length: chunks }, (_, index) => {
    const start = Math.floor((index * text.length) / chunks);
    return text.slice(start, start + PASSAGE_CHARACTERS);
  });
  return passages.join('\n');
}
