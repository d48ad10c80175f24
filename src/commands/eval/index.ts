// `eval`: how far the predictions of some models are from a reference's, beside their sizes.
import { type Checkpoint, locationOf, originOf } from '../../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import type { Estimate, Quality } from '../../llama-cpp/perplexity.js';
import type { RunnableModel } from '../../llama-cpp/runnable-model.js';
import { checkJobOptions, type Job, openSource, withJob } from '../../run/job.js';
import { TEXTS } from '../../run/options.js';
import { summarize } from '../../run/summary.js';
import { groupDigits } from '../../text/phrases.js';
import { EVAL_OPTIONS, type EvalOptions } from './options.js';

interface SizedModel {
  /** A path as it was given, or an address as a receipt names it. */
  readonly name: string;
  /** Of its own weight files, and not of any decoded copy. */
  readonly bytes: number;
  readonly bitsPerWeight: number;
}

/** A dry run has none of what only running the models can tell. */
export interface Evaluation {
  /** The name of the text. */
  readonly text: string;
  /** How many of its tokens were scored. */
  readonly tokens?: number;
  readonly reference: SizedModel & { readonly perplexity?: Estimate };
  /** In the order given. */
  readonly models: readonly (SizedModel & Partial<Quality>)[];
  readonly dryRun: boolean;
  /** The most that temporary files take at one time. */
  readonly temporaryBytes: number;
  readonly warnings: readonly Warning[];
}

interface Opened {
  readonly checkpoint: Checkpoint;
  readonly size: SizedModel;
  readonly runnable: RunnableModel;
}

async function open(job: Job<EvalOptions>, source: string): Promise<Opened> {
  const { runnableModel } = await import('../../llama-cpp/runnable-model.js');
  const checkpoint = await openSource(job, source);
  const files = checkpoint.files.map((file) => ({ bytes: file.source.size }));
  const { bytes, bitsPerWeight } = summarize([...checkpoint.weights.values()], files);
  const size = { name: source.includes('://') ? originOf(checkpoint) : source, bytes, bitsPerWeight };
  return { checkpoint, size, runnable: await runnableModel(checkpoint, 'judging', job.options) };
}

/** Every model is given the reference's token ids. */
function checkSameVocabulary(reference: Opened, { checkpoint, runnable }: Opened): void {
  const [expected, found] = [reference.runnable.vocabulary, runnable.vocabulary];
  if (found === expected) return;
  const sizes = `${locationOf(checkpoint)} has ${groupDigits(found)} tokens, and ${locationOf(reference.checkpoint)} has ${groupDigits(expected)}`;
  throw new WeightsmithError('usage', `${sizes}. Only models with one vocabulary can be compared.`);
}

/**
 * Measures how far each model's predictions are from the reference's, with llama.cpp's llama-perplexity.
 * The command is `eval`, which JavaScript does not allow as a name.
 *
 * @param reference Like each of `models`: a file, a folder, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function evaluate(
  reference: string,
  models: readonly string[],
  options: EvalOptions = {},
): Promise<Evaluation> {
  checkJobOptions(options, EVAL_OPTIONS);
  if (!TEXTS.accepts(models) || models.length === 0) {
    throw new WeightsmithError('usage', "evaluate needs a list of models to judge, such as ['model.gguf'].");
  }
  const { prepareJudge } = await import('../../llama-cpp/evaluation.js');
  return withJob(options, async (job) => {
    const judge = await prepareJudge(job, 'eval');
    const base = await open(job, reference);
    const others: Opened[] = [];
    for (const model of models) others.push(await open(job, model));
    for (const other of others) checkSameVocabulary(base, other);

    const dryRun = options.dryRun ?? false;
    const judged = others.map(({ runnable, size }) => ({ ...runnable, name: size.name }));
    const measured = dryRun ? undefined : await judge.run(base.runnable, judged);
    return {
      text: judge.text,
      tokens: measured?.tokens,
      reference: { ...base.size, perplexity: measured?.perplexity },
      models: others.map(({ size }, index) => ({ ...size, ...measured?.qualities[index] })),
      dryRun,
      temporaryBytes: judge.temporaryBytes(base.runnable, judged),
      warnings: job.warnings.all,
    };
  });
}
