// A trial is the model in Q8_0, with one group of tensors in fewer bits. Its divergence from the Q8_0 model is that group's damage.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { weightSources } from '../checkpoint/checkpoint.js';
import { sourceNameOf } from '../formats/gguf/general.js';
import { importanceOf } from '../formats/gguf/importance.js';
import { gguf } from '../formats/gguf/index.js';
import { unchangedDraft } from '../formats/shared/drafts.js';
import type { ConversionSettings } from '../formats/shared/format.js';
import { resolveTarget } from '../formats/target.js';
import { accessing } from '../io/descriptor.js';
import { createTemporaryFolder, removeTree } from '../io/files.js';
import type { TensorDescription } from '../plan/plan.js';
import { isQuantizable } from '../recipes/choose.js';
import { type JobOptions, openSource, type WriteOptions, withCheckpoint, withJob } from '../run/job.js';
import { type WriteResult, writePlan } from '../run/write.js';
import { LARGEST_BLOCK, rowLength } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { formatBytes } from '../text/phrases.js';
import type { SensitivityContext } from './context.js';
import { CHUNK_TOKENS, MAX_CHUNKS, meanDivergence, type PerplexityCall, saveLogits } from './perplexity.js';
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
    const trials = tensors
      .filter((tensor) => tensor.dtype === BACKGROUND_TYPE && isQuantizable(tensor))
      .map((tensor) => {
        const entry = matrix?.entries.get(tensor.name);
        const importance = matrix && entry && importanceOf(tensor, entry, matrix);
        return { name: tensor.name, view: tensor.view, importance, dtypes: [trialTypeOf(tensor, outline)] as const };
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
  /** Aborts on an interruption, and at the time limit. */
  readonly signal: AbortSignal;
}

interface Background {
  readonly bytes: number;
  /** Those that a trial can change. */
  readonly tensors: readonly Probed[];
  readonly changes: ReadonlyMap<string, Change>;
  /** How long llama-perplexity took, which is most of a trial. */
  readonly trialSeconds: number;
}

/** llama-perplexity stores 16 bits for each word of the vocabulary, at each scored token. */
function logitBytes(tensors: readonly TensorDescription[]): number {
  const vocabulary = tensors.find(({ name }) => name === 'token_embd.weight')?.shape[0] ?? 0;
  return MAX_CHUNKS * (CHUNK_TOKENS / 2) * vocabulary * 2;
}

const exactRule = ([name, { dtype }]: readonly [string, Change]): string =>
  `^${name.replace(/\W/g, '\\$&')}$=${dtype}\n`;

type TrialOptions = ConversionSettings & WriteOptions;

function writeGguf(source: string, location: string, options: TrialOptions): Promise<WriteResult> {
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

/** Owns a temporary folder until `close`. */
export class Trials {
  readonly #context: SensitivityContext;
  readonly #setup: TrialSetup;
  readonly #folder: string;
  readonly #background: string;

  constructor(context: SensitivityContext, setup: TrialSetup) {
    this.#context = context;
    this.#setup = setup;
    this.#folder = createTemporaryFolder('measure');
    this.#background = path.join(this.#folder, 'background.gguf');
  }

  /** Writes the Q8_0 model and its logits. The source is read only here. */
  async prepare(): Promise<Background> {
    const { source, imatrix, options, warnings } = this.#context;
    const settings = { ...this.#converting(), type: BACKGROUND_TYPE, preTokenizer: options.preTokenizer };
    const planned = await writeGguf(source, this.#background, { ...settings, dryRun: true });
    const all = planned.files.flatMap((file) => file.tensors);
    const space = formatBytes(2 * planned.bytes + logitBytes(all));
    const message = `Measuring takes up to ${space} of temporary files in ${os.tmpdir()}, which are removed afterwards.`;
    warnings.add([{ code: 'measure-files', message }]);

    await writeGguf(source, this.#background, settings);
    const changes = await changesIn(this.#background, imatrix, this.#converting());
    const tensors = all.filter(({ name }) => changes.has(name));
    const textFile = this.#write('text.txt', this.#setup.text);
    const startedAt = performance.now();
    await saveLogits(this.#call(this.#background), textFile, this.#setup.textName);
    return { bytes: planned.bytes, tensors, changes, trialSeconds: (performance.now() - startedAt) / 1000 };
  }

  async divergenceOf(changes: readonly (readonly [string, Change])[]): Promise<number> {
    const recipe = this.#write('recipe.txt', changes.map(exactRule).join(''));
    const model = path.join(this.#folder, 'trial.gguf');
    await writeGguf(this.#background, model, {
      ...this.#converting(),
      recipe,
      imatrix: this.#context.imatrix,
      force: true,
    });
    const divergence = await meanDivergence(this.#call(model));
    removeTree(model);
    return divergence;
  }

  close(): void {
    removeTree(this.#folder);
  }

  #converting(): TrialOptions {
    const { threads, memory } = this.#context.options;
    return { threads, memory, signal: this.#setup.signal, allowRequantize: true };
  }

  #call(model: string): PerplexityCall {
    const { program, signal } = this.#setup;
    const logits = path.join(this.#folder, 'logits.bin');
    return { program, model, logits, signal, threads: this.#context.options.threads };
  }

  #write(name: string, text: string): string {
    const file = path.join(this.#folder, name);
    accessing('write', file, () => fs.writeFileSync(file, text));
    return file;
  }
}
