// The types that each tensor could have, and its error under each: from the cache, or from a trial on some of its rows.

import { z } from 'zod';
import { type Checkpoint, locationOf, sourcesOfViews } from '../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError, warningIf } from '../errors.js';
import type { Fitting, Output, OutputFormat, Space } from '../formats/shared/format.js';
import { describeNeed, type ImportanceMatrix, isUsuallyMeasured } from '../recipes/importance.js';
import { typeName } from '../recipes/rules.js';
import { type TypedTensor, tensorBytes, treatmentOf } from '../tensor/draft.js';
import { sourceNames } from '../tensor/view.js';
import { describeTensors, listSome } from '../text/phrases.js';
import { type FitContext, keyOf, type MeasuredTensor } from './context.js';
import type { Candidate } from './result.js';
import { runTrials, type TensorTrial } from './trials.js';

export interface Contender {
  readonly tensor: TypedTensor;
  /** Smallest first. */
  readonly candidates: readonly Candidate[];
}

export function fittingOf({ output }: OutputFormat): Promise<Fitting> {
  return (output.fitting as NonNullable<Output['fitting']>)();
}

/** Gives `--types` in capitals. */
export async function checkedTypes(types: readonly string[], format: OutputFormat): Promise<string[]> {
  if (types.length === 0) throw new WeightsmithError('usage', '--types needs at least one type, as in q4_k,q6_k.');
  const { canWrite, typesHelp } = await fittingOf(format);
  return types.map((written) => {
    const type = written.toUpperCase();
    if (canWrite(type)) return type;
    const found = `--types: "${written}" is not a tensor type that can be written to ${format.name.toUpperCase()}.`;
    throw new WeightsmithError('usage', `${found} Those are ${typesHelp}.`);
  });
}

export function candidatesOf(tensor: TypedTensor, dtypes: readonly string[]): Candidate[] {
  return [...new Set(dtypes)]
    .sort()
    .map((dtype) => ({ dtype, type: typeName(dtype), bytes: tensorBytes({ ...tensor, dtype }) }))
    .sort((a, b) => a.bytes - b.bytes);
}

/** The tensors that can be quantized, each with the types that its rows fit. `isPinned` ones need no warning. */
export function contendersIn(
  space: Space,
  types: readonly string[] | undefined,
  isPinned: (name: string) => boolean,
): { contenders: Contender[]; warnings: Warning[] } {
  const misfits: TypedTensor[] = [];
  const quantizable = space.tensors.filter((tensor) => space.isQuantizable(tensor) && !tensor.shape.includes(0));
  const contenders = quantizable.map((tensor) => {
    const wanted = types ?? space.defaultTypes(tensor);
    const fitting = wanted.flatMap((type) => space.dtypeUnder(tensor, type) ?? []);
    if (fitting.length === 0 && !isPinned(tensor.name)) misfits.push(tensor);
    const dtypes = fitting.length > 0 ? fitting : wanted.map((type) => space.fallback(tensor, type));
    return { tensor, candidates: candidatesOf(tensor, dtypes) };
  });
  const message = `The rows of ${describeTensors(misfits)} fit none of --types, so they get the types that those fall back to.`;
  return { contenders, warnings: warningIf(misfits.length > 0, 'type-fallback', message) };
}

/**
 * Takes from each tensor the types that need importances which it lacks, as an embedding does. It is an error if that
 * leaves a tensor no type, or if there is no matrix at all, since a type that was asked for would then go unused.
 */
export function withoutUnweighted(
  contenders: readonly Contender[],
  space: Space,
  matrix: ImportanceMatrix | undefined,
  isPinned: (name: string) => boolean,
): Contender[] {
  const refused: TypedTensor[] = [];
  const narrowed = contenders.map(({ tensor, candidates }) => {
    const barred = candidates.filter(({ dtype }) => space.lacksImportance(tensor, dtype));
    const isRefused = barred.length === candidates.length || (!matrix && isUsuallyMeasured(tensor));
    if (barred[0] && isRefused && !isPinned(tensor.name)) refused.push({ ...tensor, dtype: barred[0].dtype });
    return { tensor, candidates: candidates.filter((candidate) => !barred.includes(candidate)) };
  });
  if (refused.length === 0) return narrowed;
  const remedy = matrix
    ? 'Add a type that needs none to --types, such as q2_k, or pin one with --recipe.'
    : 'Make one with `weightsmith imatrix` and pass it with --imatrix, or keep --types to those that need none, such as iq3_s and q2_k.';
  throw new WeightsmithError('imatrix-required', `${describeNeed(refused, matrix)} ${remedy}`);
}

/** By dtype. Null marks one that cannot hold the values. */
const sumsSchema = z.object({
  valueSquares: z.number().nonnegative(),
  errorSquares: z.record(z.string(), z.number().nonnegative().nullable()),
});
type Sums = z.infer<typeof sumsSchema>;

const RECORD = 'errors';

type Sampled = Omit<TensorTrial, 'dtypes'>;

function sampledAs(tensor: TypedTensor, { space }: FitContext): Sampled {
  const importance = space.importanceOf(tensor);
  return importance ? { view: tensor.view, importance, isRefined: space.refines || undefined } : { view: tensor.view };
}

const keepsValues = ({ view }: TypedTensor, dtype: string): boolean =>
  ['copied', 'repacked'].includes(treatmentOf(view, dtype));

function measured({ tensor, candidates }: Contender, sums: Sums): Pick<MeasuredTensor, 'valueSquares' | 'candidates'> {
  const { valueSquares } = sums;
  const usable = candidates.flatMap((candidate) => {
    const errorSquares = keepsValues(tensor, candidate.dtype) ? 0 : sums.errorSquares[candidate.dtype];
    if (typeof errorSquares !== 'number') return [];
    return [{ ...candidate, errorSquares, error: valueSquares === 0 ? 0 : errorSquares / valueSquares }];
  });
  return { valueSquares, candidates: usable };
}

function nonFinite({ view }: TypedTensor, checkpoint: Checkpoint): WeightsmithError {
  const found = `${locationOf(checkpoint)}: tensor ${listSome(sourceNames(view))} has NaN or infinite values, which cannot be quantized.`;
  return new WeightsmithError('non-finite', `${found} \`weightsmith inspect --stats\` counts them.`);
}

/** A type that cannot hold a tensor's values is no longer among its candidates. */
export async function measureErrors(
  contenders: readonly Contender[],
  context: FitContext,
): Promise<{ tensors: MeasuredTensor[]; cached: boolean }> {
  const { checkpoint, space, matrix, cache, options } = context;
  const known = z.record(z.string(), sumsSchema).safeParse(cache.read(RECORD)).data ?? {};
  const jobs = contenders.map((contender) => {
    const { tensor, candidates } = contender;
    const sampled = sampledAs(tensor, context);
    const key = keyOf(sampled);
    const dtypes = candidates
      .map(({ dtype }) => dtype)
      .filter((dtype) => !keepsValues(tensor, dtype) && known[key]?.errorSquares[dtype] === undefined);
    return { ...contender, ...sampled, key, dtypes };
  });

  const trials = jobs.filter(({ key, dtypes }) => !known[key] || dtypes.length > 0);
  if (trials.length > 0) {
    const inputs = {
      sources: await sourcesOfViews(
        checkpoint,
        trials.map(({ view }) => view),
      ),
      importanceFile: matrix?.source,
    };
    for (const [index, { valueSquares, errorSquares }] of (await runTrials(trials, inputs, options)).entries()) {
      const { tensor, key, dtypes } = trials[index] as (typeof trials)[number];
      if (!Number.isFinite(valueSquares)) throw nonFinite(tensor, checkpoint);
      const found = errorSquares.map((sum, type) => [dtypes[type], Number.isFinite(sum) ? sum : null]);
      known[key] = { valueSquares, errorSquares: { ...known[key]?.errorSquares, ...Object.fromEntries(found) } };
    }
    cache.write(RECORD, known);
  }

  const tensors = jobs.map((job) => ({
    name: job.tensor.name,
    shape: job.tensor.shape,
    ggufName: space.inGguf(job.tensor)?.name,
    isWeighted: job.importance !== undefined,
    ...measured(job, known[job.key] as Sums),
  }));
  return { tensors, cached: trials.length === 0 };
}
