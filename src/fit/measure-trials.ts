// A trial is the model in Q8_0, with one group of tensors in fewer bits. Its divergence from the Q8_0 model is that group's damage.

import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { requireGguf, weightSources } from '../checkpoint/checkpoint.js';
import { sourceNameOf } from '../formats/gguf/general.js';
import { gguf } from '../formats/gguf/index.js';
import { unchangedDraft } from '../formats/shared/drafts.js';
import type { ConversionSettings } from '../formats/shared/format.js';
import { resolveTarget } from '../formats/target.js';
import { accessing } from '../io/descriptor.js';
import { removeTree } from '../io/files.js';
import type { TensorDescription } from '../plan/plan.js';
import { isQuantizable } from '../recipes/exemptions.js';
import { importanceOf } from '../recipes/importance.js';
import { modelTraits } from '../recipes/mix.js';
import { type JobOptions, openSource, type WriteOptions, withCheckpoint, withJob } from '../run/job.js';
import { type WriteResult, writePlan } from '../run/write.js';
import { LARGEST_BLOCK, rowLength } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { formatBytes } from '../text/phrases.js';
import type { FitContext } from './context.js';
import { CHUNK_TOKENS, MAX_CHUNKS, meanDivergence, saveLogits } from './perplexity.js';
import { type Outline, outlineOf, servesAsHead } from './prior.js';
import { runTrials } from './trials.js';

export interface Probed {
  readonly name: string;
  readonly bytes: number;
}

const BACKGROUND_TYPE = 'Q8_0';

interface Change {
  readonly dtype: string;
  /** On the scale of the candidates' errors. */
  readonly error: number;
}

/**
 * Q4_0 fits every row that Q8_0 fits, and is in the range of bits where damage adds up.
 * A head is tried near the bits that it will get, since at 4 its damage can grow much faster than its error.
 */
function trialTypeOf({ name, shape }: TensorInfo, outline: Outline): string {
  if (!servesAsHead(name, outline)) return 'Q4_0';
  return rowLength(shape) % LARGEST_BLOCK === 0 ? 'Q6_K' : 'Q5_0';
}

/** By name, for each tensor that a trial can change. */
function changesIn(background: string, imatrix: string | undefined, options: JobOptions): Promise<Map<string, Change>> {
  return withCheckpoint(background, options, async (checkpoint, _warnings, inputs) => {
    const matrix = await inputs.importanceMatrix(imatrix);
    const { tensors } = unchangedDraft(checkpoint);
    const outline = outlineOf(tensors.map(({ name }) => name));
    const model = modelTraits(requireGguf(checkpoint, '').metadata, matrix !== undefined);
    const trials = tensors
      .filter((tensor) => tensor.dtype === BACKGROUND_TYPE && isQuantizable(tensor, model))
      .map((tensor) => {
        const { name, view } = tensor;
        return {
          name,
          view,
          importance: importanceOf(tensor, matrix),
          dtypes: [trialTypeOf(tensor, outline)] as const,
        };
      });
    const files = { sources: weightSources(checkpoint), importanceFile: matrix?.source };
    const sums = await runTrials(trials, files, options);
    const errors = sums.map(({ errorSquares: [squares = 0], valueSquares }) => squares / valueSquares || 0);
    return new Map(trials.map(({ name, dtypes: [dtype] }, index) => [name, { dtype, error: errors[index] as number }]));
  });
}

interface TrialSetup {
  readonly program: string;
  readonly text: string;
  readonly textName: string;
  /** Temporary, and removed by the caller. */
  readonly folder: string;
  /** Aborts on an interruption, and at the time limit. */
  readonly signal: AbortSignal;
}

export interface Background {
  readonly bytes: number;
  /** Those that a trial can change. */
  readonly tensors: readonly Probed[];
  readonly changes: ReadonlyMap<string, Change>;
  /** How long llama-perplexity took, which is most of a trial. */
  readonly trialSeconds: number;
  /** Runs a trial. */
  divergenceOf(changed: readonly (readonly [string, Change])[]): Promise<number>;
}

/** llama-perplexity stores 16 bits for each word of the vocabulary, at each scored token. */
function logitBytes(tensors: readonly TensorDescription[]): number {
  const vocabulary = tensors.find(({ name }) => name === 'token_embd.weight')?.shape[0] ?? 0;
  return MAX_CHUNKS * (CHUNK_TOKENS / 2) * vocabulary * 2;
}

const exactRule = ([name, { dtype }]: readonly [string, Change]): string =>
  `^${name.replace(/\W/g, '\\$&')}$=${dtype}\n`;

function writeGguf(source: string, location: string, options: ConversionSettings & WriteOptions): Promise<WriteResult> {
  return withJob(options, async (job) => {
    const { recipe, imatrix, signal, dryRun } = options;
    const checkpoint = await openSource(job, source);
    const target = { ...resolveTarget(location, options), sourceName: sourceNameOf(checkpoint.folder) };
    const rules = await job.inputs.recipe(recipe);
    const matrix = await job.inputs.importanceMatrix(imatrix);
    const plan = await gguf.output.plan(checkpoint, target, { rules, matrix, signal, dryRun });
    const written = { checkpoint, destination: target.destination, importanceFile: matrix?.source };
    return writePlan({ ...job, ...written, request: { command: 'fit', options: {} } }, plan);
  });
}

/** Writes the Q8_0 model and its logits. The source is read only here. */
export async function prepareBackground(context: FitContext, setup: TrialSetup): Promise<Background> {
  const { source, target, options, warnings } = context;
  const { program, folder, signal } = setup;
  const converting = { threads: options.threads, memory: options.memory, signal, allowRequantize: true };
  const call = { program, logits: path.join(folder, 'logits.bin'), signal, threads: options.threads };
  const background = path.join(folder, 'background.gguf');

  function saved(name: string, text: string): string {
    const file = path.join(folder, name);
    accessing('write', file, () => fs.writeFileSync(file, text));
    return file;
  }

  const divergenceOf: Background['divergenceOf'] = async (changed) => {
    const recipe = saved('recipe.txt', changed.map(exactRule).join(''));
    const model = path.join(folder, 'trial.gguf');
    await writeGguf(background, model, { ...converting, recipe, imatrix: target.imatrix, force: true });
    const divergence = await meanDivergence({ ...call, model });
    removeTree(model);
    return divergence;
  };

  const settings = { ...converting, type: BACKGROUND_TYPE, preTokenizer: options.preTokenizer };
  const planned = await writeGguf(source, background, { ...settings, dryRun: true });
  const all = planned.files.flatMap((file) => file.tensors);
  const space = formatBytes(2 * planned.bytes + logitBytes(all));
  const message = `Measuring takes up to ${space} of temporary files in ${os.tmpdir()}, which are removed afterwards.`;
  warnings.add([{ code: 'measure-files', message }]);

  await writeGguf(source, background, settings);
  const changes = await changesIn(background, target.imatrix, converting);
  const tensors = all.filter(({ name }) => changes.has(name));
  const textFile = saved('text.txt', setup.text);
  const startedAt = performance.now();
  await saveLogits({ ...call, model: background }, textFile, setup.textName);
  return { bytes: planned.bytes, tensors, changes, trialSeconds: (performance.now() - startedAt) / 1000, divergenceOf };
}
