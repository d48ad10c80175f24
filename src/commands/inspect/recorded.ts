// A model's weights with the errors that its receipt records, for the page.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { openCheckpoint } from '../../formats/index.js';
import { checkJobOptions, type Job, type JobOptions, type WarningLog, withJob } from '../../run/job.js';
import {
  findRecordFile,
  MANIFESTS,
  type OutputRecord,
  type RecordedTensor,
  readReceipt,
  type Target,
  targetOf,
} from '../../run/read-receipt.js';
import type { SizedTensor } from '../../run/summary.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import { describeCheckpoint, type Inspection, openInspected } from './index.js';
import { INSPECT_OPTIONS, type InspectOptions } from './options.js';

export interface RecordedWeight extends SizedTensor {
  /** Absent without a receipt. Null where values are not finite. */
  readonly relativeError?: number | null;
  readonly reason?: string;
}

export interface Recorded {
  readonly weights: readonly RecordedWeight[];
  readonly record?: OutputRecord;
}

export interface RecordedReceipt extends Recorded {
  readonly record: OutputRecord;
  /** Whether the weights are those of the model beside the receipt. Otherwise they are its stored tensors. */
  readonly hasModel: boolean;
  /** Of reading it now. Those of its job are in the record. */
  readonly warnings: readonly Warning[];
}

/** Names will not do, since a pack's weights have other names than its tensors. Only empty tensors share a place. */
const placeOf = (file: string, { name, offset, bytes }: StoredTensor): string =>
  [file, offset, bytes === 0 ? name : ''].join('\n');

/** By place. An edit in place only copies, so each tensor has the error of the run that first wrote it. */
function recordedTensors({ files, receipts: [first] }: OutputRecord): Map<string, RecordedTensor> {
  const entries = files.flatMap((file, index) => {
    const originals = new Map(first?.files[index]?.tensors.map((tensor) => [tensor.name, tensor]));
    return file.tensors.map((tensor) => [placeOf(file.name, tensor), originals.get(tensor.name) ?? tensor] as const);
  });
  return new Map(entries);
}

/** As far as headers tell. It warns of a receipt that does not. */
function describes(record: OutputRecord, { files }: Checkpoint, warnings: WarningLog, consequence: string): boolean {
  const layout = (tensors: readonly StoredTensor[]): string =>
    tensors
      .map(({ name, dtype, shape, offset }) => [name, dtype, formatShape(shape), offset].join('\n'))
      .sort()
      .join('\n');
  const isCurrent = files.every(({ source, tensors }) => {
    const recorded = record.files.find(({ name }) => name === source.name);
    return recorded?.bytes === source.size && layout(recorded.tensors) === layout(tensors);
  });
  const found = `${record.name} does not describe the model beside it, whose files or tensors differ.`;
  if (!isCurrent) warnings.add([{ code: 'stale-receipt', message: `${found} ${consequence}` }]);
  return isCurrent;
}

function withErrors(checkpoint: Checkpoint, record: OutputRecord): RecordedWeight[] {
  const recorded = recordedTensors(record);

  return [...checkpoint.weights.values()].map((weight) => {
    const stored = weight.subtensors ?? [weight];
    const subtensors = stored.flatMap((each) => recorded.get(placeOf(each.source.name, each)) ?? []);
    if (subtensors.length === 0) return weight;
    const errors = subtensors.map(({ relativeError }) => relativeError);
    const relativeError = errors.includes(null) ? null : Math.max(...errors.map(Number));
    return { ...weight, relativeError, reason: subtensors[0]?.reason };
  });
}

/** The page is still worth having without the other half of a model and its receipt. */
async function orWarning<Result>(
  warnings: WarningLog,
  consequence: string,
  attempt: () => Promise<Result>,
): Promise<Result | undefined> {
  try {
    return await attempt();
  } catch (error) {
    if (!(error instanceof WeightsmithError) || error.code === 'interrupted') throw error;
    warnings.add([{ code: error.code, message: `${error.message} ${consequence}` }]);
    return undefined;
  }
}

async function recordBeside(checkpoint: Checkpoint, warnings: WarningLog): Promise<OutputRecord | undefined> {
  const consequence = 'The page shows no errors.';
  const target = { folder: checkpoint.folder, file: checkpoint.namedFile };
  const record = await orWarning(warnings, consequence, async () => {
    const source = await findRecordFile(target, checkpoint.files[0]?.source.name);
    return source && !MANIFESTS.includes(source.name) ? readReceipt(source) : undefined;
  });
  return record && describes(record, checkpoint, warnings, consequence) ? record : undefined;
}

export async function inspectWithReceipt(
  source: string,
  options: InspectOptions,
): Promise<Recorded & { inspection: Inspection }> {
  checkJobOptions(options, INSPECT_OPTIONS);
  return withJob(options, async (job) => {
    const { checkpoint, quants } = await openInspected(job, source);
    const record = await recordBeside(checkpoint, job.warnings);
    const inspection = await describeCheckpoint({ checkpoint, quants }, job);
    return { inspection, record, weights: record ? withErrors(checkpoint, record) : [...checkpoint.weights.values()] };
  });
}

/** A receipt lists stored tensors. Only the model's config tells how to put a packed weight's subtensors together. */
async function modelBeside(target: Target, record: OutputRecord, { warnings }: Job): Promise<Checkpoint | undefined> {
  const first = record.files.find(({ tensors }) => tensors.length > 0);
  if (!first || !(await target.folder.open(first.name))) return undefined;
  const consequence = 'The page shows the receipt alone.';
  const checkpoint = await orWarning(warnings, consequence, () => openCheckpoint(target));
  return checkpoint && describes(record, checkpoint, warnings, consequence) ? checkpoint : undefined;
}

export async function inspectReceipt(path: string, options: JobOptions): Promise<RecordedReceipt> {
  return withJob(options, async (job) => {
    const target = targetOf(await job.inputs.location(path));
    const source = target.recordName === undefined ? undefined : await findRecordFile(target);
    if (!source)
      throw new WeightsmithError('not-found', `${target.folder.location} has no such receipt. Check the name.`);
    const record = await readReceipt(source);
    const model = await modelBeside(target, record, job);
    const weights = model ? withErrors(model, record) : [...recordedTensors(record).values()];
    return { record, weights, hasModel: model !== undefined, warnings: job.warnings.all };
  });
}
