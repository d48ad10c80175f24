// A model's weights with the errors that its receipt records, for the page.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { openCheckpoint } from '../../formats/index.js';
import { openLocation } from '../../io/location.js';
import { checkJobOptions, type JobOptions, WarningLog, withCheckpoint } from '../../run/job.js';
import {
  findRecordFile,
  MANIFESTS,
  type OutputRecord,
  type RecordedTensor,
  readReceipt,
  type Target,
  targetOf,
} from '../../run/read-receipt.js';
import type { StoredReceipt } from '../../run/receipt-schema.js';
import type { SizedTensor } from '../../run/summary.js';
import type { StoredTensor, Weight } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import { describeCheckpoint, type Inspection } from './index.js';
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

/** As far as headers tell. */
function describes(record: OutputRecord, { files }: Checkpoint): boolean {
  const layout = (tensors: readonly StoredTensor[]): string =>
    tensors
      .map(({ name, dtype, shape, offset }) => [name, dtype, formatShape(shape), offset].join('\n'))
      .sort()
      .join('\n');
  return files.every(({ source, tensors }) => {
    const recorded = record.files.find(({ name }) => name === source.name);
    return recorded?.bytes === source.size && layout(recorded.tensors) === layout(tensors);
  });
}

function withErrors(checkpoint: Checkpoint, record: OutputRecord): RecordedWeight[] {
  const recorded = recordedTensors(record);
  const subtensorsOf = (weight: Weight): RecordedTensor[] =>
    (weight.subtensors ?? [weight]).flatMap(
      (subtensor) => recorded.get(placeOf(subtensor.source.name, subtensor)) ?? [],
    );
  return [...checkpoint.weights.values()].map((weight) => {
    const subtensors = subtensorsOf(weight);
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

function staleReceipt({ name }: OutputRecord, consequence: string): Warning {
  const found = `${name} does not describe the model beside it, whose files or tensors differ.`;
  return { code: 'stale-receipt', message: `${found} ${consequence}` };
}

async function recordBeside(checkpoint: Checkpoint, warnings: WarningLog): Promise<OutputRecord | undefined> {
  const consequence = 'The page shows no errors.';
  const target = { folder: checkpoint.folder, file: checkpoint.namedFile };
  const record = await orWarning(warnings, consequence, async () => {
    const source = await findRecordFile(target, checkpoint.files[0]?.source.name);
    return source && !MANIFESTS.includes(source.name) ? readReceipt(source) : undefined;
  });
  if (!record || describes(record, checkpoint)) return record;
  warnings.add([staleReceipt(record, consequence)]);
  return undefined;
}

export async function inspectWithReceipt(
  source: string,
  options: InspectOptions,
): Promise<Recorded & { inspection: Inspection }> {
  checkJobOptions(options, INSPECT_OPTIONS);
  return withCheckpoint(source, options, async (checkpoint, warnings) => {
    const record = await recordBeside(checkpoint, warnings);
    const inspection = await describeCheckpoint(checkpoint, options, warnings);
    return { inspection, record, weights: record ? withErrors(checkpoint, record) : [...checkpoint.weights.values()] };
  });
}

/** A receipt lists stored tensors. Only the model's config tells how to put a packed weight's subtensors together. */
async function modelBeside(
  target: Target,
  record: OutputRecord,
  warnings: WarningLog,
): Promise<Checkpoint | undefined> {
  const first = record.files.find(({ tensors }) => tensors.length > 0);
  if (!first || !(await target.folder.open(first.name))) return undefined;
  const consequence = 'The page shows the receipt alone.';
  const checkpoint = await orWarning(warnings, consequence, () => openCheckpoint(target));
  if (!checkpoint || describes(record, checkpoint)) return checkpoint;
  warnings.add([staleReceipt(record, consequence)]);
  return undefined;
}

export async function inspectReceipt(path: string, { signal, onWarning }: JobOptions): Promise<RecordedReceipt> {
  const warnings = new WarningLog(onWarning);
  const target = targetOf(await openLocation(path, { signal, warn: (warning) => warnings.add([warning]) }));
  try {
    const source = target.recordName === undefined ? undefined : await findRecordFile(target);
    if (!source)
      throw new WeightsmithError('not-found', `${target.folder.location} has no such receipt. Check the name.`);
    const record = await readReceipt(source);
    const model = await modelBeside(target, record, warnings);
    const weights = model ? withErrors(model, record) : [...recordedTensors(record).values()];
    return { record, weights, hasModel: model !== undefined };
  } finally {
    await target.folder.close();
  }
}

export const latestReceipt = ({ receipts }: OutputRecord): StoredReceipt => receipts.at(-1) as StoredReceipt;
