import { byteLength, encodingOf, rowLength } from '../encodings/registry.js';
import { type OpenFile, writeExactly } from '../io/descriptor.js';
import type { Staging } from '../io/output/staging.js';
import type { Source } from '../io/source.js';
import type { Plan, PlannedFile, PlannedTensor } from '../plan/plan.js';
import { type Unit, unitsOf } from '../plan/units.js';
import type { View } from '../plan/view.js';
import { type FeedOptions, feedWorkers, type Milestone, type Work } from './feed.js';
import { addFindings, checkFindings, type Findings, NO_FINDINGS } from './findings.js';
import { Follower } from './follower.js';
import type { Digests } from './hash-worker.js';
import { importanceReader, importanceSpan } from './importance.js';
import type { Resources } from './resources.js';
import type { Destination } from './task.js';

/** The source files of a plan, by name. */
export type Sources = ReadonlyMap<string, Source>;

export interface Inputs {
  readonly sources: Sources;
  /** The file that the tensors' `importance` points into. */
  readonly importanceFile?: Source;
}

export interface RunResult {
  /** One for each of the plan's files. */
  readonly digests: readonly Digests[];
  readonly findings: ReadonlyMap<PlannedTensor, Findings>;
}

/** What the workers fill in a file: its tensors, or for a copied side file all of it. */
function contentsOf({ name, bytes, tensors, copyOf }: PlannedFile): readonly PlannedTensor[] {
  if (copyOf === undefined) return tensors;
  const view: View = { dtype: 'U8', shape: [bytes], runs: [{ tensor: name, file: copyOf, offset: 0, values: bytes }] };
  return [{ name, dtype: view.dtype, shape: view.shape, offset: 0, bytes, view, reason: 'copied' }];
}

export function viewsOf(plan: Plan): View[] {
  return plan.files.flatMap(contentsOf).map((tensor) => tensor.view);
}

function destinationOf(file: OpenFile, { dtype, offset, view }: PlannedTensor, unit: Unit): Destination {
  const transposedStride = view.transposed ? byteLength(dtype, rowLength(view.shape)) : undefined;
  return {
    file,
    dtype,
    offset: offset + byteLength(dtype, unit.start),
    shuffle: view.shuffle,
    map: view.map,
    transposedStride,
  };
}

class Run {
  readonly findings = new Map<PlannedTensor, Findings>();
  readonly follower = new Follower();
  readonly #plan: Plan;
  readonly #inputs: Inputs;

  constructor(plan: Plan, inputs: Inputs) {
    this.#plan = plan;
    this.#inputs = inputs;
  }

  *work(staging: Staging): Generator<Work<Findings> | Milestone> {
    for (const planned of this.#plan.files) {
      const file = staging.create(planned.name, planned.bytes);
      writeExactly(file, 0, planned.header);
      for (const tensor of contentsOf(planned)) {
        const { offset, bytes, view } = tensor;
        if (view.constant) writeExactly(file, offset, new Uint8Array(Float32Array.from(view.constant).buffer));
        yield () => this.follower.advance(file, { end: offset, part: 'other' });
        for (const unit of unitsOf(view, importanceSpan(tensor))) yield this.#unitWork(file, tensor, unit);
        yield () => this.follower.advance(file, { end: offset + bytes, part: 'tensor-end' });
      }
      yield () => this.follower.endFile(file, planned.bytes);
    }
  }

  #unitWork(file: OpenFile, tensor: PlannedTensor, unit: Unit): Work<Findings> {
    const { view, dtype } = tensor;
    const source = this.#inputs.sources.get(unit.run.file) as Source;
    const destination = destinationOf(file, tensor, unit);
    const keepsNonFinite = this.#plan.keepsNonFinite && (dtype === view.dtype || encodingOf(dtype).kind === 'float');
    const finish = (found: Findings): void => {
      checkFindings(`${source.location}: tensor ${unit.run.tensor}`, dtype, found, keepsNonFinite);
      this.findings.set(tensor, addFindings(this.findings.get(tensor) ?? NO_FINDINGS, found));
      // A transposed band leaves gaps in every row until the last one.
      if (view.transposed) return;
      this.follower.advance(file, { end: destination.offset + byteLength(dtype, unit.run.values), part: 'tensor' });
    };
    const readImportance = importanceReader(this.#inputs.importanceFile, tensor, unit);
    return { source, dtype: view.dtype, unit, destination, readImportance, finish };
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
    await feedWorkers(run.work(staging), resources, options);
    return { digests: await run.follower.digests(), findings: run.findings };
  } finally {
    await run.follower.close();
  }
}
