// Each tensor's error under each of its candidates: from the cache, or else from a trial on some of its rows.
import { z } from 'zod';
import { type Checkpoint, locationOf, weightSources } from '../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { importanceOf } from '../formats/gguf/importance.js';
import type { Space } from '../formats/shared/format.js';
import type { ImportanceMatrix } from '../recipes/importance/matrix.js';
import type { JobOptions } from '../run/job.js';
import { kept, type TypedTensor, treatmentOf } from '../tensor/draft.js';
import { sourceNames } from '../tensor/view.js';
import { describeTensors, listSome } from '../text/phrases.js';
import { type FitCache, keyOf } from './cache.js';
import type { Contender } from './candidates.js';
import type { MeasuredTensor } from './context.js';
import { runTrials, type TensorTrial } from './trials.js';

export interface Measuring {
  readonly checkpoint: Checkpoint;
  readonly space: Space;
  readonly matrix: ImportanceMatrix | undefined;
  readonly cache: FitCache;
  readonly options: JobOptions;
}

/** By dtype. Null marks one that cannot hold the values. */
const sumsSchema = z.object({
  valueSquares: z.number().nonnegative(),
  errorSquares: z.record(z.string(), z.number().nonnegative().nullable()),
});
type Sums = z.infer<typeof sumsSchema>;

const RECORD = 'errors';

type Sampled = Omit<TensorTrial, 'dtypes'>;

/** With a matrix, MLX's tensors are sampled in GGUF's layout too, whose columns are in the matrix's order. */
function sampledAs(tensor: TypedTensor, { space, matrix }: Measuring): Sampled {
  const inGguf = space.inGguf(tensor);
  const entry = inGguf && matrix?.entries.get(inGguf.name);
  const isAlike = inGguf?.view.shape.join() === tensor.view.shape.join();
  const importance = matrix && entry && isAlike ? importanceOf(kept(inGguf), entry, matrix) : undefined;
  return inGguf && importance ? { view: inGguf.view, importance } : { view: tensor.view };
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

/** For MLX output. A GGUF's plan has its own. llama-imatrix measures only the layers' matrices. */
export function matrixGaps(tensors: readonly MeasuredTensor[], { source }: ImportanceMatrix): Warning[] {
  const uncovered = tensors
    .filter(({ ggufName, shape }) => (ggufName?.startsWith('blk.') ?? true) && shape.at(-2) !== 1)
    .filter(({ isWeighted }) => !isWeighted);
  const message = `${source.name} has nothing for ${describeTensors(uncovered)}, whose columns will all count the same.`;
  return uncovered.length > 0 ? [{ code: 'imatrix-gap', message }] : [];
}

/** A type that cannot hold a tensor's values is no longer among its candidates. */
export async function measureErrors(
  contenders: readonly Contender[],
  measuring: Measuring,
): Promise<{ tensors: MeasuredTensor[]; cached: boolean }> {
  const { checkpoint, space, matrix, cache, options } = measuring;
  const known = z.record(z.string(), sumsSchema).safeParse(cache.read(RECORD)).data ?? {};
  const jobs = contenders.map((contender) => {
    const { tensor, candidates } = contender;
    const sampled = sampledAs(tensor, measuring);
    const key = keyOf(sampled);
    const dtypes = candidates
      .map(({ dtype }) => dtype)
      .filter((dtype) => !keepsValues(tensor, dtype) && known[key]?.errorSquares[dtype] === undefined);
    return { ...contender, ...sampled, key, dtypes };
  });

  const trials = jobs.filter(({ key, dtypes }) => !known[key] || dtypes.length > 0);
  if (trials.length > 0) {
    const inputs = { sources: weightSources(checkpoint), importanceFile: matrix?.source };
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
