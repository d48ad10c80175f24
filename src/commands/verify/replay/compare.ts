// Compares the plan that a source gives with what a receipt records. Its tensors are made again for their checksums,
// a batch at a time in a temporary file.

import { createHash } from 'node:crypto';
import path from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Progress } from '../../../engine/feed.js';
import { hasRemote, resourcesFor } from '../../../engine/resources.js';
import { extended } from '../../../extended.js';
import type { Finding, Outcome } from '../../../formats/shared/examine-findings.js';
import { groupBy } from '../../../group-by.js';
import { explainSystemError } from '../../../io/descriptor.js';
import { removeTree } from '../../../io/files.js';
import { Staging } from '../../../io/output/staging.js';
import { type Folder, readJsonRecord, readRange, type Source } from '../../../io/source.js';
import { headerSource, type Plan, type PlannedFile, type PlannedTensor } from '../../../plan/plan.js';
import { leadsItsWork } from '../../../plan/units.js';
import { runPlan } from '../../../run/fill.js';
import { checksumText, type Digests, NO_PIECES } from '../../../run/hash-worker.js';
import type { WarningLog, WriteJob } from '../../../run/job.js';
import { isOfFolder } from '../../../run/read-receipt.js';
import { sourcesOfPlan } from '../../../run/write.js';
import { sourceNames } from '../../../tensor/view.js';
import type { TensorInfo } from '../../../tensor/weight.js';
import { isJsonObject } from '../../../text/json.js';
import { counted, formatShape, listSome } from '../../../text/phrases.js';
import type { PlannedJob } from '../../shared/command.js';
import { readBack } from '../read-back.js';
import type { Corrections } from './history.js';
import type { PackedFile, PackedRecord } from './packed-record.js';

/** The disk that a replay needs, unless one weight is larger. */
const BATCH_BYTES = 512 * 2 ** 20;

/** A run holds some hundreds of bytes for each of its tensors. */
const BATCH_TENSORS = 4096;

const bytesOf = (tensors: readonly PlannedTensor[]): number => tensors.reduce((sum, { bytes }) => sum + bytes, 0);

/** The subtensors of a weight stay together, since one encoding fills them all. */
export function batchesOf({ files }: Plan, limit = BATCH_BYTES): PlannedTensor[][] {
  const tensors = files.flatMap((file) => file.tensors);
  const weightOf = ({ subtensor }: PlannedTensor): string => (subtensor?.encoded ? subtensor.weight.name : '');
  const encoded = groupBy(
    tensors.filter(({ subtensor }) => subtensor?.encoded),
    weightOf,
  );
  const batches: PlannedTensor[][] = [];
  let filled = Infinity;
  for (const tensor of tensors) {
    const subtensors = (tensor.subtensor?.encoded && encoded.get(weightOf(tensor))) || [tensor];
    if (tensor !== subtensors[0]) continue;
    if (filled + bytesOf(subtensors) > limit || (batches.at(-1)?.length ?? 0) >= BATCH_TENSORS) {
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
    return extended(tensor, { offset: bytes - tensor.bytes, stride: undefined });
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
  const runs = batches.map((batch) => ({
    batch,
    resources: resourcesFor(
      batch.filter(leadsItsWork).map(({ view }) => view),
      isRemote,
      options,
      { inSlices: true },
    ),
  }));
  const totalBytes = runs.reduce((sum, { resources }) => sum + resources.totalBytes, 0);
  let bytesBefore = 0;
  const onProgress = ({ doneBytes }: Progress): void =>
    options.onProgress?.({ doneBytes: bytesBefore + doneBytes, totalBytes });

  const area = path.join(scratch, 'replay');
  for (const { batch, resources } of runs) {
    const own = planOfBatch(plan, batch);
    const staging = new Staging(area, scratch);

    let checksums: readonly string[];
    try {
      const feeding = { signal: options.signal, onProgress };
      const { digests } = await runPlan(own, { sources, importanceFile, staging, resources }, feeding);
      checksums = batch.map((_, index) => checksumText(digests[0] as Digests, index));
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

export interface Replaying {
  readonly record: PackedRecord;
  /** The output's. */
  readonly folder: Folder;
  /** How messages name the source. */
  readonly origin: string;
  readonly warnings: WarningLog;
  readonly corrections: Corrections;
}

interface Pair {
  readonly planned: PlannedFile;
  readonly recorded: PackedFile;
}

/** With another source, nearly all would. */
const MOST_TENSORS_NAMED = 10;
const AUDIT = /\.audit\.json$/;
/** The generated files that note where the source lay or what the map was called, each with those keys. */
const NOTED_NAMES: readonly (readonly [file: RegExp, keys: readonly string[]])[] = [
  [/^model_weights\.json$/, ['model']],
  [/^expert_index\.json$/, ['model_path']],
  [AUDIT, ['source_origin', 'source_repository', 'checkpoint_revision', 'mapping', 'warnings']],
];

export function differs(message: string, place: Pick<Finding, 'file' | 'tensor'> = {}): Finding {
  return { code: 'source-differs', message, ...place };
}

/** True if the file lists the planned names, types and shapes, in their order. */
function isInPlannedOrder({ planned, recorded }: Pair): boolean {
  let index = 0;
  for (const { name, dtype, shape } of recorded.tensors) {
    const made = planned.tensors[index++];
    if (name !== made?.name || dtype !== made.dtype || formatShape(shape) !== formatShape(made.shape)) return false;
  }
  return index === planned.tensors.length;
}

function tensorFindings({ planned, recorded }: Pair, origin: string): Finding[] {
  // A shard that `meta` copied whole lists no tensors.
  if (planned.copyOf !== undefined) return [];
  if (isInPlannedOrder({ planned, recorded })) return [];
  const described = (tensors: readonly TensorInfo[]): Map<string, string> =>
    new Map(tensors.map(({ name, dtype, shape }) => [name, `${dtype} ${formatShape(shape)}`]));
  const [made, listed] = [described(planned.tensors), described([...recorded.tensors])];
  const odd = [...new Set([...listed.keys(), ...made.keys()])].filter((name) => made.get(name) !== listed.get(name));
  return odd.map((tensor) => {
    const types = `${listed.get(tensor) ?? 'absent'} in ${recorded.name}, but would be ${made.get(tensor) ?? 'absent'}`;
    return differs(`Tensor ${tensor} is ${types} from ${origin}.`, { file: recorded.name, tensor });
  });
}

/** Files beside a named one may have been renamed, so they pair by their order. */
function pairFiles(job: WriteJob, plan: Plan, replaying: Replaying): [Pair[], Finding[]] {
  const { record, origin, warnings, corrections } = replaying;
  const keyOf = ({ name }: { name: string }, index: number): string => (isOfFolder(record) ? name : String(index));
  const unpaired = new Map(plan.files.map((file, index) => [keyOf(file, index), file]));
  const pairs: Pair[] = [];
  const findings: Finding[] = [];
  for (const [index, recorded] of record.files.entries()) {
    const { name } = recorded;
    const planned = unpaired.get(keyOf(recorded, index));
    unpaired.delete(keyOf(recorded, index));
    // A cast's manifest holds the time. An audit may be that of the job before an edit.
    const isUnplanned = name === job.manifest?.name || (job.request.command === 'meta' && AUDIT.test(name));
    if (planned) pairs.push({ planned, recorded });
    else if (!isUnplanned && !corrections.explain('files', name)) {
      findings.push(differs(`${origin} gives no ${name}.`, { file: name }));
    }
  }
  const copies: string[] = [];
  for (const { name, copyOf } of unpaired.values()) {
    if (copyOf !== undefined) copies.push(copyOf);
    else if (!corrections.explain('files', name)) {
      findings.push(differs(`${origin} gives ${name} too, which is not in the receipt.`));
    }
  }
  if (copies.length > 0) {
    const message = `${origin} has ${listSome(copies)} too, which the receipt does not cover.`;
    warnings.add([{ code: 'not-replayed', message }]);
  }
  return [pairs, [...pairs.flatMap((pair) => tensorFindings(pair, origin)), ...findings]];
}

/** For a file that is generated, or for a container's header. */
async function hasPlannedStart({ planned, recorded }: Pair, folder: Folder): Promise<boolean> {
  const { name, header, tensors, bytes } = planned;
  const [, notes] = NOTED_NAMES.find(([file]) => file.test(name)) ?? [];
  const isWhole = tensors.length === 0 && header.length === bytes;
  if (isWhole && !notes) return createHash('sha256').update(header).digest('hex') === recorded.sha256;
  const output = await folder.open(recorded.name);
  if (!output) return false;
  if (notes) {
    const withoutNotes = async (json: Source): Promise<unknown> =>
      Object.entries(await readJsonRecord(json)).filter(([key]) => !notes.includes(key));
    return isDeepStrictEqual(await withoutNotes(headerSource(planned)), await withoutNotes(output));
  }
  if (bytes !== recorded.bytes || output.size < header.length) return false;
  return Buffer.compare(header, await readRange(output, 0, header.length)) === 0;
}

/** True if two JSON values differ only in settings that were corrected. */
function agree(made: unknown, stored: unknown, corrections: Corrections, key = ''): boolean {
  if (isDeepStrictEqual(made, stored) || corrections.explain('settings', key)) return true;
  if (isJsonObject(made) && isJsonObject(stored)) {
    return Object.keys({ ...made, ...stored }).every((inner) => agree(made[inner], stored[inner], corrections, inner));
  }
  return (stored ?? null) === null && corrections.explain('addedSettings', key);
}

/** For a file that differs: true if that is only because a later release makes it otherwise. */
async function isCorrected({ planned, recorded }: Pair, { folder, corrections }: Replaying): Promise<boolean> {
  if (!corrections.areAny || planned.copyOf !== undefined) return false;
  if (corrections.explain('files', planned.name)) return true;
  const output = planned.name.endsWith('.json') ? await folder.open(recorded.name) : undefined;
  if (!output) return false;
  return agree(await readJsonRecord(headerSource(planned)), await readJsonRecord(output), corrections);
}

/** All but the tensors' bytes. */
async function fileFindings(job: WriteJob, pairs: readonly Pair[], replaying: Replaying): Promise<Finding[]> {
  const { folder, origin } = replaying;
  const copies = new Map<Pair, Source>();
  for (const pair of pairs) {
    const { copyOf } = pair.planned;
    if (copyOf !== undefined) copies.set(pair, (await job.checkpoint.folder.open(copyOf)) as Source);
  }
  const readings = [...copies.values()].map((source) => ({ source, scanned: [], hashed: NO_PIECES }));
  const { digests } = await readBack(readings, job.options);
  const findings: Finding[] = [];
  for (const pair of pairs) {
    const { name, sha256 } = pair.recorded;
    const copied = copies.get(pair);
    if (copied ? digests.get(copied)?.sha256 === sha256 : await hasPlannedStart(pair, folder)) continue;
    if (await isCorrected(pair, replaying)) continue;
    const subject = pair.planned.tensors.length > 0 ? `The header of ${name}` : name;
    findings.push(differs(`${subject} is not what ${origin} gives.`, { file: name }));
  }
  return findings;
}

function* recordedChecksums(pairs: readonly Pair[]): Generator<[PlannedTensor, string | undefined]> {
  for (const pair of pairs) {
    const { planned, recorded } = pair;
    if (isInPlannedOrder(pair)) {
      let index = 0;
      for (const { xxh64 } of recorded.tensors) yield [planned.tensors[index++] as PlannedTensor, xxh64];
    } else {
      const byName = new Map(Array.from(recorded.tensors, ({ name, xxh64 }) => [name, xxh64]));
      for (const tensor of planned.tensors) yield [tensor, byName.get(tensor.name)];
    }
  }
}

/** Stops after the first batch that has a difference. */
async function valueFindings(
  { job, plan }: PlannedJob,
  pairs: Pair[],
  origin: string,
  scratch: string,
): Promise<Finding[]> {
  const listed = recordedChecksums(pairs);
  /** Batches keep the plan's order, but for subtensors, so few are read ahead. */
  const ahead = new Map<PlannedTensor, string | undefined>();
  const checksumOf = (tensor: PlannedTensor): string | undefined => {
    while (!ahead.has(tensor)) {
      const next = listed.next();
      if (next.done) return undefined;
      ahead.set(...next.value);
    }
    const checksum = ahead.get(tensor);
    ahead.delete(tensor);
    return checksum;
  };
  for await (const batch of replayTensors(job, plan, scratch)) {
    const odd = [...batch].filter(([tensor, checksum]) => checksum !== checksumOf(tensor));
    if (odd.length === 0) continue;
    return odd.slice(0, MOST_TENSORS_NAMED).map(([tensor]) => {
      const from = sourceNames(tensor.view);
      const maker = from.length > 0 ? `${listSome(from)} in ${origin}` : origin;
      const pair = pairs.find(({ planned }) => planned.tensors.includes(tensor));
      const place = { file: pair?.recorded.name, tensor: tensor.name };
      return differs(`Tensor ${tensor.name} is not what is made from ${maker}.`, place);
    });
  }
  return [];
}

export async function comparePlan({ job, plan }: PlannedJob, replaying: Replaying, scratch: string): Promise<Outcome> {
  const { origin } = replaying;
  const [pairs, layout] = pairFiles(job, plan, replaying);
  const tensors = layout.length > 0 ? layout : await valueFindings({ job, plan }, pairs, origin, scratch);
  if (tensors.length > 0) {
    const detail = `${job.request.command} of ${origin} gives other tensors or files; the first are listed`;
    return { detail, findings: tensors.slice(0, MOST_TENSORS_NAMED) };
  }
  const count = plan.files.reduce((sum, file) => sum + file.tensors.length, 0);
  const detail = `${job.request.command} of ${origin} gives the same ${counted(count, 'tensor')}`;
  return { detail, findings: await fileFindings(job, pairs, replaying) };
}
