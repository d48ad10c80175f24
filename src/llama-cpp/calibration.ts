// Makes an importance matrix: stages the model, lays the text out for it, runs llama-imatrix, and checks the result.

import fs from 'node:fs';
import path from 'node:path';
import type { Checkpoint } from '../checkpoint/checkpoint.js';
import { GGUF_EMBEDDING, GGUF_HEAD } from '../checkpoint/model.js';
import { readGguf } from '../containers/gguf/read.js';
import {
  arrayValue,
  type GgufMetadata,
  metadataNumber,
  metadataString,
  plainValue,
} from '../containers/gguf/values.js';
import { ggufHeader } from '../containers/gguf/write.js';
import { throwIfAborted, type Warning, warningIf } from '../errors.js';
import { groupBy } from '../group-by.js';
import { accessing, readExactly } from '../io/descriptor.js';
import { inTemporaryFolder, saveText, writeWhole } from '../io/files.js';
import { type LocalSource, openLocalFile } from '../io/local.js';
import { type ImportanceMatrix, readImportanceMatrix } from '../recipes/importance.js';
import { layerOf } from '../recipes/mix.js';
import type { Job } from '../run/job.js';
import { counted, listSome } from '../text/phrases.js';
import { runInOwnThread } from '../threads/pool.js';
import type { ChatTask } from './chat-worker.js';
import { failure, findProgram, progressOver, runProgram } from './programs.js';
import { runnableModel, type StagingOptions } from './runnable-model.js';
import { defaultCalibrationText, isConversation, readText, type Text, transcriptOf } from './texts.js';

/** What llama-imatrix is usually run with. It needs two chunks at least. */
const CHUNK_TOKENS = 512;
const TEMPLATE_MILLISECONDS = 30_000;

interface CalibrationOptions extends StagingOptions {
  readonly text?: string;
  readonly llamaCpp?: string;
}

/** The experts of one layer that no token of the text was sent to. Both count from 0. */
interface UnreachedExperts {
  readonly layer: number;
  readonly experts: readonly number[];
}

export interface Calibrated {
  readonly bytes: number;
  /** How many the model was run on. */
  readonly tokens: number;
  /** How many have importances. */
  readonly tensors: number;
  readonly unreachedExperts: readonly UnreachedExperts[];
}

interface Calibration {
  /** The text's name. */
  readonly text: string;
  readonly temporaryBytes: number;
  /** Writes the matrix whole, or not at all. `beforeWriting` may still refuse the file. */
  run(file: string, beforeWriting?: () => void): Promise<Calibrated>;
}

function specialTokens(metadata: GgufMetadata): ChatTask['tokens'] {
  const stored = metadata.get('tokenizer.ggml.tokens');
  const tokens = stored ? [plainValue(stored)].flat() : [];
  const spelled = (kind: string): string =>
    String(tokens[metadataNumber(metadata, `tokenizer.ggml.${kind}_token_id`) ?? -1] ?? '');
  return { bos_token: spelled('bos'), eos_token: spelled('eos') };
}

async function renderChats(task: ChatTask, signal: AbortSignal | undefined): Promise<(string | undefined)[]> {
  const timeUp = AbortSignal.timeout(TEMPLATE_MILLISECONDS);
  const worker = new URL('./chat-worker.js', import.meta.url);
  try {
    return await runInOwnThread(worker, task, [], signal ? AbortSignal.any([signal, timeUp]) : timeUp);
  } catch {
    // It ran out of time or memory.
    throwIfAborted(signal);
    return [];
  }
}

/** The text as the model would see it in use. */
async function laidOut({ samples }: Text, metadata: GgufMetadata, { options, warnings }: Job): Promise<string> {
  const template = metadataString(metadata, 'tokenizer.chat_template');
  const conversations = samples.filter(isConversation);
  const hasChats = template !== undefined && conversations.length > 0;
  const chats = hasChats
    ? await renderChats({ template, tokens: specialTokens(metadata), conversations }, options.signal)
    : [];
  const byConversation = new Map(conversations.map((conversation, index) => [conversation, chats[index]]));
  const failed = conversations.filter((conversation) => !byConversation.get(conversation));
  const message = `The model's chat template fails on ${counted(failed.length, 'conversation')}, so plain transcripts stand in.`;
  warnings.add(warningIf(hasChats && failed.length > 0, 'bad-chat-template', message));
  return samples
    .map((sample) => (isConversation(sample) ? byConversation.get(sample) || transcriptOf(sample) : sample.text))
    .join('\n');
}

function unreachedIn({ entries }: ImportanceMatrix): UnreachedExperts[] {
  const stacks = [...entries].filter(([, { counts }]) => counts.includes(0) && counts.length > 1);
  const layers = [...groupBy(stacks, ([name]) => String(layerOf(name))).values()].map(([[name, { counts }]]) => ({
    layer: layerOf(name),
    experts: counts.flatMap((count, expert) => (count === 0 ? [expert] : [])),
  }));
  return layers.sort((a, b) => a.layer - b.layer);
}

function gapWarnings(unreached: readonly UnreachedExperts[], coversHead: boolean): Warning[] {
  const count = unreached.reduce((sum, { experts }) => sum + experts.length, 0);
  const named = unreached.map(({ layer, experts }) => `${listSome(experts.map(String), 8)} in layer ${layer}`);
  const shown = `${named.slice(0, 6).join('; ')}${named.length > 6 ? '; --json lists all' : ''}`;
  const unseen = `The text never reached ${counted(count, 'expert')} (${shown}), which will be quantized without importances. A longer or more varied --text reaches more.`;
  const headless = "This llama-imatrix does not measure this model's tied embedding. llama.cpp v0.9.0 does.";
  return [...warningIf(count > 0, 'imatrix-gap', unseen), ...warningIf(!coversHead, 'imatrix-gap', headless)];
}

/** The file of llama-imatrix, with the text's name in place of its temporary path, and with entries renamed. */
async function amended(
  measured: LocalSource,
  textName: string,
  rename: (name: string) => string,
): Promise<{ bytes: number; pieces: Iterable<Uint8Array> }> {
  const { metadata, tensors } = await readGguf(measured);
  metadata.set('imatrix.datasets', arrayValue('string', [textName]));
  const renamed = tensors.map((tensor) => ({ ...tensor, name: rename(tensor.name), storedAt: tensor.offset }));
  const layout = ggufHeader(metadata, renamed);

  function* pieces(): Generator<Uint8Array> {
    yield layout.header;
    let end = layout.header.length;
    for (const { offset, bytes, storedAt } of layout.tensors) {
      const padded = new Uint8Array(offset + bytes - end);
      readExactly(measured, storedAt, padded.subarray(offset - end));
      yield padded;
      end = offset + bytes;
    }
    yield new Uint8Array(layout.bytes - end);
  }
  return { bytes: layout.bytes, pieces: pieces() };
}

/** Refuses all that can be refused before a weight is read. `user` is the command or flag that asks for it. */
export async function prepareCalibration(
  job: Job<CalibrationOptions>,
  checkpoint: Checkpoint,
  user: string,
): Promise<Calibration> {
  const { options, inputs, warnings } = job;
  const { threads, signal } = options;
  const program = findProgram('llama-imatrix', options.llamaCpp, user);
  const text =
    options.text === undefined
      ? await defaultCalibrationText()
      : await readText(options.text, 2 * CHUNK_TOKENS, inputs);
  const model = await runnableModel(checkpoint, 'calibrating', options);
  const { metadata } = model;
  const prompt = await laidOut(text, metadata, job);
  const context = metadataNumber(metadata, `${metadataString(metadata, 'general.architecture')}.context_length`);
  const chunkTokens = Math.min(CHUNK_TOKENS, context || CHUNK_TOKENS);
  const rename = (name: string): string =>
    model.hasAddedHead && name.startsWith(`${GGUF_HEAD}.`) ? name.replace(GGUF_HEAD, GGUF_EMBEDDING) : name;

  async function measure(folder: string): Promise<LocalSource> {
    const [textFile, output] = [path.join(folder, 'text.txt'), path.join(folder, 'measured.gguf')];
    saveText(textFile, prompt, textFile);
    const onChunk = progressOver('calibrating', Buffer.byteLength(prompt), options);
    const placed = await model.place(folder, options);
    const call = { program, model: placed, text: { name: text.name, chunkTokens }, threads, signal, onChunk };
    const sizes = ['-c', chunkTokens, '-b', chunkTokens];
    const words = ['-f', textFile, '-o', output, ...sizes, '--process-output', '--parse-special', '--no-escape'];
    const printed = await runProgram(call, words);
    const measured = openLocalFile(output, 'measured.gguf');
    if (!measured) throw failure(program, 'saved no importance matrix', printed);
    return measured;
  }

  const run: Calibration['run'] = (file, beforeWriting) =>
    inTemporaryFolder('imatrix', async (folder) => {
      const measured = await measure(folder);
      try {
        const matrix = await readImportanceMatrix(measured, signal);
        const { bytes, pieces } = await amended(measured, text.name, rename);
        const unreachedExperts = unreachedIn(matrix);
        warnings.add(
          gapWarnings(unreachedExperts, matrix.entries.has(GGUF_HEAD) || matrix.entries.has(GGUF_EMBEDDING)),
        );
        beforeWriting?.();
        accessing('write', file, () => {
          fs.mkdirSync(path.dirname(file), { recursive: true });
          writeWhole(file, pieces);
        });
        return { bytes, tokens: matrix.chunks * chunkTokens, tensors: matrix.entries.size, unreachedExperts };
      } finally {
        measured.release();
      }
    });
  return { text: text.name, temporaryBytes: model.stagedBytes, run };
}
