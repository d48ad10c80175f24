// Makes a plan's tensors again, a batch at a time in a temporary file, for their checksums.
import path from 'node:path';
import type { Progress } from '../../../engine/feed.js';
import { hasRemote, resourcesFor } from '../../../engine/resources.js';
import { groupBy } from '../../../group-by.js';
import { explainSystemError } from '../../../io/descriptor.js';
import { removeTree } from '../../../io/files.js';
import { Staging } from '../../../io/output/staging.js';
import type { Plan, PlannedTensor } from '../../../plan/plan.js';
import { viewsOf } from '../../../plan/units.js';
import { sourcesOfPlan } from '../../../run/execution.js';
import { runPlan } from '../../../run/fill.js';
import type { WriteJob } from '../../../run/job.js';

/** The disk that a replay needs, unless one weight is larger. */
const BATCH_BYTES = 512 * 2 ** 20;

const bytesOf = (tensors: readonly PlannedTensor[]): number => tensors.reduce((sum, { bytes }) => sum + bytes, 0);

/** The subtensors of a weight stay together, since one encoding fills them all. */
export function batchesOf({ files }: Plan, limit = BATCH_BYTES): PlannedTensor[][] {
  const tensors = files.flatMap((file) => file.tensors.map((tensor) => ({ tensor, file: file.name })));
  const weights = groupBy(tensors, ({ tensor: { name, subtensor }, file }) =>
    subtensor?.encoded ? subtensor.weight.name : `${file}\n${name}`,
  );
  const batches: PlannedTensor[][] = [];
  let filled = Infinity;
  for (const members of weights.values()) {
    const subtensors = members.map(({ tensor }) => tensor);
    if (filled + bytesOf(subtensors) > limit) {
      batches.push([]);
      filled = 0;
    }
    batches.at(-1)?.push(...subtensors);
    filled += bytesOf(subtensors);
  }
  return batches;
}

/** One file, with the tensors end to end. */
function planOfBatch(plan: Plan, batch: readonly PlannedTensor[]): Plan {
  let bytes = 0;
  const tensors = batch.map((tensor) => {
    bytes += tensor.bytes;
    return { ...tensor, offset: bytes - tensor.bytes, stride: undefined };
  });
  return { ...plan, files: [{ name: 'batch', bytes, header: new Uint8Array(), tensors }] };
}

/** Gives each batch's tensors with their XXH64. */
export async function* replayTensors(
  job: WriteJob,
  plan: Plan,
  scratch: string,
  batches = batchesOf(plan),
): AsyncGenerator<Map<PlannedTensor, string>> {
  const { options, importanceFile } = job;
  const sources = await sourcesOfPlan(job.checkpoint, plan);
  const isRemote = hasRemote(sources);
  const runs = batches.map((batch) => {
    const own = planOfBatch(plan, batch);
    return { batch, own, resources: resourcesFor(viewsOf(own), isRemote, options) };
  });
  const totalBytes = runs.reduce((sum, { resources }) => sum + resources.totalBytes, 0);
  let bytesBefore = 0;
  const onProgress = ({ doneBytes }: Progress): void =>
    options.onProgress?.({ doneBytes: bytesBefore + doneBytes, totalBytes });

  const area = path.join(scratch, 'replay');
  for (const { batch, own, resources } of runs) {
    const staging = new Staging(area, scratch);

    let checksums: readonly string[];
    try {
      const feeding = { signal: options.signal, onProgress };
      const { digests } = await runPlan(own, { sources, importanceFile }, { staging }, resources, feeding);
      checksums = digests[0]?.checksums ?? [];
    } catch (error) {
      throw explainSystemError(error, 'write', scratch);
    } finally {
      staging.close();
      removeTree(area);
    }
    bytesBefore += resources.totalBytes;
    yield new Map(batch.map((tensor, index) => [tensor, checksums[index] as string]));
  }
}
