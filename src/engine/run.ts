import { interrupted } from '../errors.js';
import { mapInBatches } from '../io/batches.js';
import type { Staging } from '../io/output/staging.js';
import type { Source } from '../io/source.js';
import type { Plan, PlannedTensor } from '../plan/plan.js';
import type { FinishedUnit, Journal } from '../run/journal.js';
import { encodingOf, rowLength } from '../tensor/encoding.js';
import { repacks } from '../tensor/repack.js';
import { type FeedOptions, feedWorkers, type Progress, type Work } from './feed.js';
import { addFindings, checkFindings, type Findings, NO_FINDINGS } from './findings.js';
import type { Digests } from './hash-worker.js';
import { Hasher } from './hasher.js';
import { SharedBuffers } from './held-scales.js';
import { importanceReader } from './importance.js';
import {
  contentsOf,
  encodingOfItem,
  type Item,
  itemsOf,
  type NumberedUnit,
  type Placed,
  viewsOf,
  withUnits,
} from './items.js';
import { OutputFile } from './output-file.js';
import type { Resources } from './resources.js';
import { checkJournalled, type Kept } from './resume.js';
import { finishedSink, type Sink, sinkFor } from './sink.js';
import { type HashedSource, SourceHashes } from './source-hashes.js';
import type { Sources } from './spills.js';
import type { Conversion, Task } from './task.js';
import { unitWork, unitWorkload } from './unit-work.js';

export interface Inputs {
  readonly sources: Sources;
  /** The file that the tensors' `importance` points into. */
  readonly importanceFile?: Source;
  readonly hashedSources?: readonly HashedSource[];
}

interface Outputs {
  readonly staging: Staging;
  readonly journal: Journal;
  /** Hears what is kept of an earlier run's work. */
  onResume(kept: Kept): void;
}

export interface RunResult {
  /** One for each of the plan's files. */
  readonly digests: readonly Digests[];
  readonly sourceHashes: ReadonlyMap<string, string>;
  /** Of a weight that is encoded into several tensors, under the first. */
  readonly findings: ReadonlyMap<PlannedTensor, Findings>;
}

/** Hashing is about a quarter of the work of the quickest encoders. */
const WORKERS_PER_HASH_THREAD = 4;

type UnitWork = Work<Task, FinishedUnit>;

class PlanWriter {
  readonly findings = new Map<PlannedTensor, Findings>();
  readonly files: OutputFile[] = [];
  readonly hasher: Hasher;
  readonly sourceHashes: SourceHashes;
  /** By the units' numbers. */
  readonly #checksums: bigint[] = [];
  readonly #buffers = new SharedBuffers();
  readonly #plan: Plan;
  readonly #inputs: Inputs;
  readonly #journal: Journal;

  constructor(plan: Plan, inputs: Inputs, journal: Journal, { threads }: Resources) {
    const hashThreads = Math.ceil(threads / WORKERS_PER_HASH_THREAD);
    this.#plan = plan;
    this.#inputs = inputs;
    this.#journal = journal;
    this.hasher = new Hasher(hashThreads);
    this.sourceHashes = new SourceHashes(journal, hashThreads);
  }

  /** Opens every file, and writes what the plan itself holds. */
  openFiles(staging: Staging): Item[] {
    const placed: Placed[] = [];
    for (const planned of this.#plan.files) {
      const tensors = contentsOf(planned);
      const file = new OutputFile(staging.open(planned.name, planned.bytes), planned.bytes, tensors, this.hasher);
      this.files.push(file);
      file.writeFixed(planned.header, this.#journal.isTakenUp);
      for (const tensor of tensors) placed.push({ tensor, file });
    }
    return itemsOf(placed);
  }

  *work(items: readonly Item[], kept: Kept['units']): Generator<UnitWork> {
    for (const [item, units] of withUnits(items)) {
      const isKept = units.length > 0 && units.every(({ number }) => kept.has(number));
      const sink = isKept ? finishedSink(item) : sinkFor(item, this.#buffers);
      for (const unit of units) yield this.#unitWork(item[0].tensor, sink, unit, kept.get(unit.number));
    }
  }

  /** Reads every file back, since something else may have cut, swapped or overwritten it while it was being filled. */
  async checkWritten(items: readonly Item[], resources: Resources, { signal }: FeedOptions): Promise<void> {
    for (const [index, { header }] of this.#plan.files.entries()) this.files[index]?.checkFixed(header);
    const written = ({ number }: NumberedUnit): FinishedUnit => ({
      checksum: this.#checksums[number] as bigint,
      findings: NO_FINDINGS,
    });
    const { firstDamaged } = await checkJournalled(items, written, resources, { signal });
    if (firstDamaged) throw firstDamaged.changed();
  }

  #unitWork(tensor: PlannedTensor, sink: Sink, unit: NumberedUnit, known: FinishedUnit | undefined): UnitWork {
    const { view } = tensor;
    const { dtype, outputs } = sink;
    const { keepsNonFinite, overflow } = this.#plan;
    const { sources, importanceFile } = this.#inputs;
    const conversion: Conversion = {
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
    const finish: UnitWork['finish'] = ({ findings, checksum }, fetched) => {
      const mayKeep = keepsNonFinite && (dtype === view.dtype || encodingOf(dtype).kind === 'float');
      checkFindings(`${sources.get(unit.extent.file)?.location}: tensor ${unit.extent.tensor}`, dtype, findings, {
        keepsNonFinite: mayKeep,
        overflow,
      });
      this.findings.set(tensor, addFindings(this.findings.get(tensor) ?? NO_FINDINGS, findings));
      const closingChecksum = sink.wrote(unit.extent.values);
      const written = known ? checksum : checksum ^ closingChecksum;
      this.#checksums[unit.number] = written;
      if (!known) this.#journal.recordUnit(unit.number, { findings, checksum: written });
      for (const [index, read] of work.reads.entries()) this.sourceHashes.saw(read, fetched[index]);
    };
    const readImportance = importanceReader(importanceFile, tensor, unit);
    const work = unitWork(sources, view.dtype, unit, { conversion, readImportance, finish });
    return known ? { ...work, reads: [], bytes: 0, known } : work;
  }
}

function fromKept({ signal, onProgress }: FeedOptions, { bytes: keptBytes }: Kept): FeedOptions {
  const report = ({ doneBytes, totalBytes }: Progress): void =>
    onProgress?.({ doneBytes: keptBytes + doneBytes, totalBytes, keptBytes });
  return { signal, onProgress: report };
}

/** Writes a plan's files into a staging folder, but for the units that the journal shows to be there. */
export async function runPlan(
  plan: Plan,
  inputs: Inputs,
  { staging, journal, onResume }: Outputs,
  resources: Resources,
  options: FeedOptions,
): Promise<RunResult> {
  const writer = new PlanWriter(plan, inputs, journal, resources);
  try {
    const items = writer.openFiles(staging);
    await mapInBatches(inputs.hashedSources ?? [], (source) => writer.sourceHashes.add(source));
    const journalled = ({ number, extent: { file } }: NumberedUnit): FinishedUnit | undefined =>
      writer.sourceHashes.mustSee(file) ? undefined : journal.units.get(number);
    const kept = journal.units.size > 0 ? await checkJournalled(items, journalled, resources, options) : undefined;
    if (kept) onResume(kept);
    const workload = unitWorkload(inputs.sources, viewsOf(plan), writer.work(items, kept?.units ?? new Map()));
    const sharesMemory = items.some((item) => encodingOfItem(item).finishing);
    await feedWorkers({ ...workload, sharesMemory }, resources, kept ? fromKept(options, kept) : options);
    staging.stampAll();
    const hashing = Promise.all([
      Promise.all(writer.files.map((file) => file.digests())),
      writer.sourceHashes.finish(),
    ]);
    // The hashes go on meanwhile, and a failure of theirs is reported below.
    hashing.catch(() => {});
    await writer.checkWritten(items, resources, options);
    const [digests, sourceHashes] = await untilAborted(hashing, options.signal);
    await writer.hasher.release();
    return { digests, sourceHashes, findings: writer.findings };
  } finally {
    await Promise.all([writer.hasher.close(), writer.sourceHashes.close(), ...writer.files.map((file) => file.idle())]);
  }
}

/** Hashing may lag far behind a plain copy, and Ctrl-C should not wait for it. */
export function untilAborted<Result>(pending: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  return new Promise((resolve, reject) => {
    const stop = (): void => reject(interrupted());
    if (signal?.aborted) stop();
    signal?.addEventListener('abort', stop);
    pending.finally(() => signal?.removeEventListener('abort', stop)).then(resolve, reject);
  });
}
