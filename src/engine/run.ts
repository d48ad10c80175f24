import { encodingOf, rowLength } from '../encodings/registry.js';
import { interrupted } from '../errors.js';
import { groupBy } from '../group-by.js';
import { writeExactly } from '../io/descriptor.js';
import type { Staging } from '../io/output/staging.js';
import type { Source } from '../io/source.js';
import type { Plan, PlannedFile, PlannedTensor } from '../plan/plan.js';
import { repacks } from '../plan/repack.js';
import { type Unit, unitsOf } from '../plan/units.js';
import type { View } from '../plan/view.js';
import { type FeedOptions, feedWorkers, type Work } from './feed.js';
import { addFindings, checkFindings, type Findings, NO_FINDINGS } from './findings.js';
import type { Digests } from './hash-worker.js';
import { Hasher } from './hasher.js';
import { SharedBuffers } from './held-scales.js';
import { importanceReader, importanceSpan } from './importance.js';
import { OutputFile } from './output-file.js';
import type { Resources } from './resources.js';
import { type Placed, type Sink, sinkFor } from './sink.js';
import { type HashedSource, SourceHashes } from './source-hashes.js';
import type { Sources } from './spills.js';
import type { Destination, Task } from './task.js';
import { unitWork, unitWorkload } from './unit-work.js';

export interface Inputs {
  readonly sources: Sources;
  /** The file that the tensors' `importance` points into. */
  readonly importanceFile?: Source;
  readonly hashedSources?: readonly HashedSource[];
}

export interface RunResult {
  /** One for each of the plan's files. */
  readonly digests: readonly Digests[];
  readonly sourceHashes: ReadonlyMap<string, string>;
  /** Of a weight that is encoded into several tensors, under the first. */
  readonly findings: ReadonlyMap<PlannedTensor, Findings>;
}

/** What the workers fill in a file: its tensors, or for a copied side file all of it. */
function contentsOf({ name, bytes, tensors, copyOf }: PlannedFile): readonly PlannedTensor[] {
  if (copyOf === undefined) return tensors;
  const view: View = { dtype: 'U8', shape: [bytes], runs: [{ tensor: name, file: copyOf, offset: 0, values: bytes }] };
  return [{ name, dtype: view.dtype, shape: view.shape, offset: 0, bytes, view, reason: 'copied' }];
}

/** False for a tensor that its weight's first part brings with it. */
const leadsItsWork = ({ part }: PlannedTensor): boolean => !part?.encoded || part.index === 0;

export function viewsOf(plan: Plan): View[] {
  return plan.files
    .flatMap(contentsOf)
    .filter(leadsItsWork)
    .map((tensor) => tensor.view);
}

class Run {
  readonly findings = new Map<PlannedTensor, Findings>();
  readonly files: OutputFile[] = [];
  readonly hasher = new Hasher();
  readonly sourceHashes = new SourceHashes();
  readonly #placed: Placed[] = [];
  readonly #buffers = new SharedBuffers();
  readonly #plan: Plan;
  readonly #inputs: Inputs;

  constructor(plan: Plan, inputs: Inputs) {
    this.#plan = plan;
    this.#inputs = inputs;
  }

  /** Makes every file, and writes what the plan itself holds. */
  createFiles(staging: Staging): void {
    for (const planned of this.#plan.files) {
      const open = staging.create(planned.name, planned.bytes);
      const tensors = contentsOf(planned);
      const file = new OutputFile(open, planned.bytes, tensors, this.hasher);
      this.files.push(file);
      writeExactly(open, 0, planned.header);
      for (const tensor of tensors) {
        const { constant } = tensor.view;
        if (constant) writeExactly(open, tensor.offset, new Uint8Array(Float32Array.from(constant).buffer));
        this.#placed.push({ tensor, file });
      }
    }
  }

  *work(): Generator<Work<Task, Findings>> {
    const encodedParts = this.#placed.filter(({ tensor }) => tensor.part?.encoded);
    const partsByWeight = groupBy(encodedParts, ({ tensor }) => tensor.part?.weight.name ?? '');
    for (const placed of this.#placed.filter(({ tensor }) => leadsItsWork(tensor))) {
      const { view, part } = placed.tensor;
      const parts = (part?.encoded && partsByWeight.get(part.weight.name)) || [placed];
      parts.sort((a, b) => (a.tensor.part?.index ?? 0) - (b.tensor.part?.index ?? 0));
      const sink = sinkFor(parts as [Placed, ...Placed[]], this.#buffers);
      for (const unit of unitsOf(view, importanceSpan(placed.tensor))) yield this.#unitWork(placed.tensor, sink, unit);
    }
  }

  #unitWork(tensor: PlannedTensor, { dtype, outputs, wrote }: Sink, unit: Unit): Work<Task, Findings> {
    const { view } = tensor;
    const { keepsNonFinite, overflow } = this.#plan;
    const { sources, importanceFile } = this.#inputs;
    const destination: Destination = {
      dtype,
      outputs,
      start: unit.start,
      repacks: repacks(view, dtype),
      shuffle: view.shuffle,
      map: view.map,
      mapType: view.mapsInStoredType ? view.dtype : undefined,
      transposedRowLength: view.transposed ? rowLength(view.shape) : undefined,
      overflow,
    };
    const finish: Work<Task, Findings>['finish'] = (found, fetched) => {
      const mayKeep = keepsNonFinite && (dtype === view.dtype || encodingOf(dtype).kind === 'float');
      checkFindings(`${sources.get(unit.run.file)?.location}: tensor ${unit.run.tensor}`, dtype, found, {
        keepsNonFinite: mayKeep,
        overflow,
      });
      this.findings.set(tensor, addFindings(this.findings.get(tensor) ?? NO_FINDINGS, found));
      wrote(unit.run.values);
      for (const [index, read] of work.reads.entries()) this.sourceHashes.saw(read, fetched[index]);
    };
    const readImportance = importanceReader(importanceFile, tensor, unit);
    const work = unitWork(sources, view.dtype, unit, { destination, readImportance, finish });
    return work;
  }
}

/** Writes a plan's files into a staging folder. */
export async function runPlan(
  plan: Plan,
  inputs: Inputs,
  staging: Staging,
  resources: Resources,
  options: FeedOptions,
): Promise<RunResult> {
  const run = new Run(plan, inputs);
  try {
    run.createFiles(staging);
    for (const source of inputs.hashedSources ?? []) await run.sourceHashes.add(source);
    await feedWorkers(unitWorkload(inputs.sources, viewsOf(plan), run.work()), resources, options);
    const hashing = Promise.all([Promise.all(run.files.map((file) => file.digests())), run.sourceHashes.finish()]);
    const [digests, sourceHashes] = await untilAborted(hashing, options.signal);
    return { digests, sourceHashes, findings: run.findings };
  } finally {
    await Promise.all([run.hasher.close(), run.sourceHashes.close(), ...run.files.map((file) => file.idle())]);
  }
}

/** Hashing may lag far behind a plain copy, and Ctrl-C should not wait for it. */
function untilAborted<Result>(pending: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(interrupted());
    if (signal?.aborted) stop();
    signal?.addEventListener('abort', stop);
    pending.finally(() => signal?.removeEventListener('abort', stop)).then(resolve, reject);
  });
}
