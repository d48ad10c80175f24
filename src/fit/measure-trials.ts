// A trial is the model in Q8_0, with one group of tensors in fewer bits. Its divergence from the Q8_0 model is that group's damage.

import os from 'node:os';
import path from 'node:path';
import { requireGguf, weightSources } from '../checkpoint/checkpoint.js';
import { GGUF_EMBEDDING } from '../checkpoint/model.js';
import { gguf } from '../formats/gguf/index.js';
import { unchangedDraft } from '../formats/shared/drafts.js';
import { removeTree, saveText } from '../io/files.js';
import { compareLogits, logitBytes, saveLogits } from '../llama-cpp/perplexity.js';
import { targetFor, writeStaged } from '../llama-cpp/runnable-model.js';
import type { PlannedFile } from '../plan/plan.js';
import { isQuantizable } from '../recipes/exemptions.js';
import { importanceOf } from '../recipes/importance.js';
import { modelTraits } from '../recipes/mix.js';
import { parseRules, recipeText } from '../recipes/rules.js';
import { type JobOptions, withCheckpoint } from '../run/job.js';
import { LARGEST_BLOCK, rowLength } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { formatBytes } from '../text/phrases.js';
import type { FitContext } from './context.js';
import { type Outline, outlineOf, servesAsHead } from './prior.js';
import { runTrials } from './trials.js';

export interface Probed {
  readonly name: string;
  readonly bytes: number;
}

const BACKGROUND_TYPE = 'Q8_0';
/** Of the text, in each trial. */
export const MAX_CHUNKS = 8;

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

/** Writes the background again, with some tensors in other types. Gives the path. */
function writeTrial(
  background: string,
  changed: readonly (readonly [string, Change])[],
  imatrix: string | undefined,
  options: JobOptions,
): Promise<string> {
  return withCheckpoint(background, options, async (checkpoint, _warnings, inputs) => {
    const types = changed.map(([name, { dtype }]) => ({ name, dtype, shape: [] }));
    const rules = { reading: 'segments', rules: await parseRules(recipeText(types), 'segments', 'a trial') } as const;
    const matrix = await inputs.importanceMatrix(imatrix);
    const plan = await gguf.output.plan(checkpoint, targetFor(checkpoint, undefined, {}), { rules, matrix });
    const folder = path.join(path.dirname(background), 'trial');
    return writeStaged(checkpoint, plan, folder, { ...options, importanceFile: matrix?.source });
  });
}

/** Writes the Q8_0 model and its logits. The source is read only here. */
export async function prepareBackground(context: FitContext, setup: TrialSetup): Promise<Background> {
  const { checkpoint, target, options, warnings } = context;
  const { program, textName, folder, signal } = setup;
  const { threads, memory, preTokenizer } = options;
  const converting = { threads, memory, signal };
  const call = { program, logits: path.join(folder, 'logits.bin'), textName, signal, threads };

  const eightBits = targetFor(checkpoint, BACKGROUND_TYPE, { preTokenizer });
  const plan = await gguf.output.plan(checkpoint, eightBits, { rules: undefined, matrix: undefined, signal });
  const { bytes, tensors: all } = plan.files[0] as PlannedFile;
  const vocabulary = all.find(({ name }) => name === GGUF_EMBEDDING)?.shape[0] ?? 0;
  const space = formatBytes(2 * bytes + logitBytes(MAX_CHUNKS, vocabulary));
  const message = `Measuring takes up to ${space} of temporary files in ${os.tmpdir()}, which are removed afterwards.`;
  warnings.add([{ code: 'measure-files', message }]);

  const background = await writeStaged(checkpoint, plan, folder, converting);
  const changes = await changesIn(background, target.imatrix, converting);
  const textFile = path.join(folder, 'text.txt');
  saveText(textFile, setup.text, textFile);
  const startedAt = performance.now();
  await saveLogits({ ...call, model: background }, textFile, MAX_CHUNKS);
  const trialSeconds = (performance.now() - startedAt) / 1000;

  const divergenceOf: Background['divergenceOf'] = async (changed) => {
    const model = await writeTrial(background, changed, target.imatrix, converting);
    const { divergence } = await compareLogits({ ...call, model });
    removeTree(path.dirname(model));
    return divergence.value;
  };
  return { bytes, tensors: all.filter(({ name }) => changes.has(name)), changes, trialSeconds, divergenceOf };
}
