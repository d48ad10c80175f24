import { type Checkpoint, weightSources } from '../../checkpoint/checkpoint.js';
import { nonFiniteCount, nonFiniteWarning } from '../../engine/findings.js';
import type { ValueStatistics } from '../../kernels/kernels.js';
import type { JobOptions, WarningLog } from '../../run/job.js';
import { encodingOf, valueCount } from '../../tensor/encoding.js';
import { listSome } from '../../text/phrases.js';
import { measureWeights } from '../shared/statistics.js';

/** `min`, `max`, `mean` and `std` are of the finite values, and null if there are none. The others are counts. */
export interface TensorStats {
  readonly min: number | null;
  readonly max: number | null;
  readonly mean: number | null;
  readonly std: number | null;
  readonly zeros: number;
  readonly nan: number;
  readonly infinite: number;
}

function describe(statistics: ValueStatistics, count: number): TensorStats {
  const { min, max, sum, sumOfSquares, zeros, nan, infinite } = statistics;
  const finite = count - nonFiniteCount(statistics);
  if (finite === 0) return { min: null, max: null, mean: null, std: null, zeros, nan, infinite };
  const mean = sum / finite;
  const std = Math.sqrt(Math.max(0, sumOfSquares / finite - mean * mean));
  return { min, max, mean, std, zeros, nan, infinite };
}

export async function readStats(
  checkpoint: Checkpoint,
  options: JobOptions,
  warnings: WarningLog,
): Promise<Map<string, TensorStats>> {
  const weights = [...checkpoint.weights.values()];
  const unread = new Set(weights.map(({ dtype }) => dtype).filter((dtype) => !encodingOf(dtype).decodes));
  if (unread.size > 0)
    warnings.add([{ code: 'not-measured', message: `Tensors of type ${listSome([...unread], 20)} are not measured.` }]);

  const readable = weights.filter(({ dtype }) => !unread.has(dtype));
  const measured = await measureWeights(readable, weightSources(checkpoint), options);
  const stats = new Map<string, TensorStats>();
  for (const { name, shape } of weights) {
    const statistics = measured.get(name);
    if (!statistics) continue;
    stats.set(name, describe(statistics, valueCount(shape)));
    if (nonFiniteCount(statistics) > 0) warnings.add([nonFiniteWarning(name, statistics)]);
    if (shape.length > 1 && statistics.zeros === valueCount(shape))
      warnings.add([{ code: 'all-zero', message: `Tensor ${name} is all zeros.` }]);
  }
  return stats;
}
