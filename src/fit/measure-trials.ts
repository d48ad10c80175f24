// A trial is the model in Q8_0, with one group of tensors in fewer bits. Its divergence from the Q8_0 model is that group's damage.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { convert } from '../commands/convert/index.js';
import type { ConvertOptions } from '../commands/convert/options.js';
import { explainSystemError } from '../io/descriptor.js';
import { removeTree } from '../io/files.js';
import type { TensorDescription } from '../plan/plan.js';
import { formatBytes } from '../text/phrases.js';
import type { SensitivityContext } from './context.js';
import { BACKGROUND_TYPE, type Change, changesIn } from './measure-errors.js';
import { CHUNK_TOKENS, MAX_CHUNKS, meanDivergence, type PerplexityCall, saveLogits } from './measure-perplexity.js';
import type { Probed } from './measure-schedule.js';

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

/** Owns a temporary folder until `close`. */
export class Trials {
  readonly #context: SensitivityContext;
  readonly #setup: TrialSetup;
  readonly #folder: string;
  readonly #background: string;

  constructor(context: SensitivityContext, setup: TrialSetup) {
    this.#context = context;
    this.#setup = setup;
    try {
      this.#folder = fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-measure-'));
    } catch (error) {
      throw explainSystemError(error, 'write', os.tmpdir());
    }
    this.#background = path.join(this.#folder, 'background.gguf');
  }

  /** Writes the Q8_0 model and its logits. The source is read only here. */
  async prepare(): Promise<Background> {
    const { source, imatrix, options, warnings } = this.#context;
    const settings = { ...this.#converting(), type: BACKGROUND_TYPE, preTokenizer: options.preTokenizer };
    const planned = await convert(source, this.#background, { ...settings, dryRun: true });
    const all = planned.files.flatMap((file) => file.tensors);
    const space = formatBytes(2 * planned.bytes + logitBytes(all));
    const message = `Measuring takes up to ${space} of temporary files in ${os.tmpdir()}, which are removed afterwards.`;
    warnings.add([{ code: 'measure-files', message }]);

    await convert(source, this.#background, settings);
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
    await convert(this.#background, model, {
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

  #converting(): ConvertOptions {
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
    try {
      fs.writeFileSync(file, text);
    } catch (error) {
      throw explainSystemError(error, 'write', file);
    }
    return file;
  }
}
