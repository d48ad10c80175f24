// Fills a plan's files in a staging folder: keeps what an earlier run left, has the rest encoded, and reads it all back.

import { encodeItems } from '../engine/encode.js';
import type { FeedOptions, Progress, Read } from '../engine/feed.js';
import { addFindings, NO_FINDINGS } from '../engine/findings.js';
import { FindingsTable, isUneventful } from '../engine/findings-table.js';
import { type Filled, Items, type NumberedUnit } from '../engine/items.js';
import type { Resources } from '../engine/resources.js';
import type { Sources } from '../engine/spills.js';
import { xxhashLoading } from '../engine/store.js';
import { EngineThreads } from '../engine/threads.js';
import type { FinishedUnit } from '../engine/worker.js';
import { stagedFileChanged } from '../io/descriptor.js';
import type { Staging } from '../io/output/staging.js';
import { mapInBatches, readRange, type Source } from '../io/source.js';
import type { Plan, PlannedFile, PlannedTensor } from '../plan/plan.js';
import { contentsOf } from '../plan/units.js';
import { endIdleThreads } from '../threads/idle.js';
import type { Digests } from './hash-worker.js';
import { type FileHash, Hasher, type PassingHash, untilAborted } from './hashing.js';
import type { Journal } from './journal.js';
import { OutputFile } from './output-file.js';
import { checkUnits, type Kept } from './resuming.js';

/** Hashing is about a quarter of the work of the quickest encoders. */
const WORKERS_PER_HASH_THREAD = 4;
/** From this size on, the memory that idle threads hold counts for more than the time to start new ones. */
const LARGE_JOB_BYTES = 64 * 2 ** 20;

export interface Inputs {
  readonly sources: Sources;
  /** The file that the tensors' `importance` points into. */
  readonly importanceFile?: Source;
  readonly hashedSources?: readonly HashedSource[];
}

interface Workplace extends Inputs {
  readonly resources: Resources;
  readonly staging: Staging;
  /** Absent where the run is not to be resumed. */
  readonly journal?: Journal;
  /** Hears what is kept of an earlier run's work. */
  onResume?(kept: Kept): void;
}

export interface RunResult {
  /** One for each of the plan's files. */
  readonly digests: readonly Digests[];
  readonly sourceHashes: ReadonlyMap<string, string>;
  /** Of a weight that is encoded into several tensors, under the first. A copy in which nothing was found has none. */
  readonly findings: FindingsTable<PlannedTensor>;
}

/** A source file, and where the data that units read begin. */
interface HashedSource {
  readonly source: Source;
  readonly dataStart: number;
}

/**
 * SHA-256 of source files whose data the plan reads once, in order, to the end. A local file is followed by a thread
 * while it is still in the page cache. A remote one is hashed as it passes, so it is not downloaded twice.
 */
class SourceHashes {
  readonly #local = new Map<string, FileHash>();
  readonly #passing = new Map<string, PassingHash>();
  readonly #finished: Map<string, string>;
  readonly #journal: Journal | undefined;
  readonly #hasher: Hasher;

  constructor(journal: Journal | undefined, hasher: Hasher) {
    this.#hasher = hasher;
    this.#journal = journal;
    this.#finished = new Map(journal?.sourceHashes);
  }

  async add({ source, dataStart }: HashedSource): Promise<void> {
    const { name, descriptor, location, size } = source;
    if (this.#finished.has(name)) return;
    if (descriptor === undefined) {
      this.#passing.set(name, this.#hasher.pass(size));
      await this.saw({ source, offset: 0, bytes: dataStart }, await readRange(source, 0, dataStart));
      return;
    }
    this.#local.set(name, this.#hasher.follow({ descriptor, location }, size));
  }

  /** A hash cannot be saved halfway, so a remote file that an earlier run did not finish is read again. */
  mustSee(file: string): boolean {
    return this.#passing.has(file);
  }

  async saw({ source: { name }, offset, bytes }: Read, fetched: Uint8Array | undefined): Promise<void> {
    void this.#local.get(name)?.advance(offset + bytes);
    const digests = fetched && (await this.#passing.get(name)?.(offset, fetched));
    if (!digests) return;
    const { sha256 } = digests;
    this.#passing.delete(name);
    this.#finished.set(name, sha256);
    this.#journal?.recordSourceHash(name, sha256);
  }

  /** By the files' names. */
  async finish(): Promise<Map<string, string>> {
    for (const [name, hash] of this.#local) this.#finished.set(name, (await hash.finish()).sha256);
    return this.#finished;
  }
}

/** Writes a plan's files, but for the units that the journal shows to be there. */
export async function runPlan(plan: Plan, workplace: Workplace, options: FeedOptions): Promise<RunResult> {
  const { sources, importanceFile, hashedSources = [], staging, journal, onResume, resources } = workplace;
  const { signal } = options;
  const isLarge = resources.totalBytes >= LARGE_JOB_BYTES;
  const hashThreads = Math.ceil(resources.threads / WORKERS_PER_HASH_THREAD);
  const [outputHasher, sourceHasher] = [new Hasher(hashThreads), new Hasher(hashThreads)];
  const sourceHashes = new SourceHashes(journal, sourceHasher);
  const files: OutputFile[] = [];
  const findings = new FindingsTable<PlannedTensor>();
  /** By the units' numbers. */
  const checksums: bigint[] = [];

  function openFile(planned: PlannedFile): Filled {
    const tensors = contentsOf(planned);
    const file = new OutputFile(staging.open(planned.name, planned.bytes), planned.bytes, tensors, outputHasher);
    files.push(file);
    file.writeFixed(planned.header, journal?.isTakenUp ?? false);
    return { file, tensors };
  }

  async function takeUp(items: Items, threads: EngineThreads): Promise<Kept | undefined> {
    if (!journal?.units.size) return undefined;
    const journalled = ({ number, extent }: NumberedUnit): bigint | undefined =>
      sourceHashes.mustSee(extent.file) ? undefined : journal.units.checksumOf(number);
    const kept = await checkUnits(items, journalled, threads, options);
    onResume?.(kept);
    return kept;
  }

  async function encode(items: Items, threads: EngineThreads, earlier: Kept | undefined): Promise<void> {
    const { keepsNonFinite, overflow } = plan;
    const kept = ({ number }: NumberedUnit): FinishedUnit | undefined =>
      earlier?.units.has(number) ? journal?.units.get(number) : undefined;
    const onUnit = (tensor: PlannedTensor, unit: NumberedUnit, finished: FinishedUnit): void => {
      const isPlainCopy = tensor.dtype === tensor.view.dtype && isUneventful(finished.findings);
      if (!isPlainCopy) findings.set(tensor, addFindings(findings.get(tensor) ?? NO_FINDINGS, finished.findings));
      checksums[unit.number] = finished.checksum;
      if (!earlier?.units.has(unit.number)) journal?.recordUnit(unit.number, finished);
    };
    const onRead = sourceHashes.saw.bind(sourceHashes);
    const encoder = { items, sources, importanceFile, keepsNonFinite, overflow, kept, onUnit, onRead };
    const keptBytes = earlier?.bytes ?? 0;
    const onProgress = ({ doneBytes, totalBytes }: Progress): void =>
      options.onProgress?.({ doneBytes: keptBytes + doneBytes, totalBytes, keptBytes });
    await encodeItems(encoder, threads, earlier ? { signal, onProgress } : options);
  }

  /** Something else may have cut, swapped or overwritten a file while it was being filled. */
  async function readBack(items: Items, threads: EngineThreads): Promise<void> {
    for (const [index, { header }] of plan.files.entries()) files[index]?.checkFixed(header);
    const { firstDamaged } = await checkUnits(items, ({ number }) => checksums[number], threads, { signal });
    if (firstDamaged) throw stagedFileChanged(firstDamaged);
  }

  let threads: EngineThreads | undefined;
  try {
    if (isLarge) await endIdleThreads();
    await xxhashLoading;
    const items = new Items(plan.files.map(openFile), plan.sharesViews);
    threads = new EngineThreads(items, resources);
    if (isLarge) outputHasher.warmUp();
    await mapInBatches(hashedSources, (source) => sourceHashes.add(source));
    await encode(items, threads, await takeUp(items, threads));
    staging.stampAll();
    const hashing = Promise.all([Promise.all(files.map((file) => file.digests())), sourceHashes.finish()]);
    // The hashes go on meanwhile, and a failure of theirs is reported below.
    hashing.catch(() => {});
    await readBack(items, threads);
    await (isLarge ? threads.close() : threads.release());
    const [digests, hashes] = await untilAborted(hashing, signal);
    await Promise.all([outputHasher.release(), sourceHasher.release()]);
    if (isLarge) await endIdleThreads();
    return { digests, sourceHashes: hashes, findings };
  } finally {
    await threads?.close();
    await Promise.all([outputHasher.close(), sourceHasher.close(), ...files.map((file) => file.idle())]);
  }
}
