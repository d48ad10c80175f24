// Judges models by how their predictions differ from a reference's. The reference is run once.

import os from 'node:os';
import path from 'node:path';
import { WeightsmithError } from '../errors.js';
import { inTemporaryFolder, saveText } from '../io/files.js';
import { lackOfDisk } from '../io/output/destination.js';
import type { Job } from '../run/job.js';
import {
  type Baseline,
  CHUNK_TOKENS,
  compareLogits,
  findPerplexity,
  logitBytes,
  type PerplexityCall,
  passagesOf,
  type Quality,
  saveLogits,
} from './perplexity.js';
import { failure, progressOver } from './programs.js';
import type { RunnableModel, StagingOptions } from './runnable-model.js';
import { defaultEvaluationText, plainTextOf, readText } from './texts.js';

const DEFAULT_CHUNKS = 32;
/** A token has at least about this many bytes. */
const FEWEST_BYTES_PER_TOKEN = 2;

interface EvaluationOptions extends StagingOptions {
  readonly text?: string;
  readonly chunks?: number;
  readonly llamaCpp?: string;
}

/** A model to judge, with its name for the line of progress. */
export interface Judged extends Pick<RunnableModel, 'place' | 'stagedBytes'> {
  readonly name: string;
}

interface Judge {
  /** The text's name. */
  readonly text: string;
  /** The most disk that judging these takes at one time. */
  temporaryBytes(reference: RunnableModel, models: readonly Pick<Judged, 'stagedBytes'>[]): number;
  run(reference: RunnableModel, models: readonly Judged[]): Promise<Baseline & { qualities: Quality[] }>;
}

/** `subject` begins the message. */
export function checkTemporaryRoom(subject: string, bytes: number): void {
  const shortage = lackOfDisk(os.tmpdir(), subject, bytes);
  if (shortage) throw new WeightsmithError('disk-full', `${shortage} TMPDIR names the folder for temporary files.`);
}

/** Refuses a missing program and an unusable text. `user` is the command or flag that asks for it. */
export async function prepareJudge({ options, inputs }: Job<EvaluationOptions>, user: string): Promise<Judge> {
  const { threads, signal } = options;
  const chunks = options.chunks ?? DEFAULT_CHUNKS;
  if (!Number.isInteger(chunks) || chunks < 2) {
    throw new WeightsmithError('usage', `--chunks takes a whole number from 2 up, not ${chunks}.`);
  }
  const program = findPerplexity(options.llamaCpp, user);
  const text =
    options.text === undefined ? defaultEvaluationText() : await readText(options.text, 2 * CHUNK_TOKENS, inputs);
  const passages = passagesOf(plainTextOf(text), chunks);
  const textBytes = Buffer.byteLength(passages);

  const temporaryBytes: Judge['temporaryBytes'] = (reference, models) => {
    const mostChunks = Math.min(chunks, Math.ceil(textBytes / FEWEST_BYTES_PER_TOKEN / CHUNK_TOKENS));
    const largest = Math.max(...[reference, ...models].map(({ stagedBytes }) => stagedBytes));
    return logitBytes(mostChunks, reference.vocabulary) + largest;
  };

  async function runIn(folder: string, reference: RunnableModel, models: readonly Judged[]): ReturnType<Judge['run']> {
    const [textFile, logits] = [path.join(folder, 'text.txt'), path.join(folder, 'logits.bin')];
    saveText(textFile, passages, textFile);

    /** Each staged copy goes before the next is made. */
    function withCall<Result>(
      { name, place }: Pick<Judged, 'name' | 'place'>,
      use: (call: PerplexityCall) => Promise<Result>,
    ): Promise<Result> {
      return inTemporaryFolder('eval', async (own) => {
        const model = await place(own, options);
        const onChunk = progressOver(`running ${name}`, textBytes, options);
        return use({ program, model, logits, textName: text.name, threads, signal, onChunk });
      });
    }

    const baseline = await withCall({ ...reference, name: 'the reference' }, (call) =>
      saveLogits(call, textFile, chunks),
    );
    if (!Number.isFinite(baseline.perplexity.value))
      throw failure(program, 'gave the reference no finite perplexity', '');
    const qualities: Quality[] = [];
    for (const model of models) qualities.push(await withCall(model, compareLogits));
    return { ...baseline, qualities };
  }

  return {
    text: text.name,
    temporaryBytes,
    async run(reference, models) {
      checkTemporaryRoom(`The work in ${os.tmpdir()}`, temporaryBytes(reference, models));
      return inTemporaryFolder('eval', (folder) => runIn(folder, reference, models));
    },
  };
}
