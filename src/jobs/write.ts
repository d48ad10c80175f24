import { createHash } from 'node:crypto';
import { type Checkpoint, originOf, weightSources } from '../checkpoint/checkpoint.js';
import { openSideFiles } from '../checkpoint/side-files.js';
import { buildReceipt, type Receipt, type ReceiptFile, type Request, runWarnings } from '../engine/receipt.js';
import { resourcesFor } from '../engine/resources.js';
import { type Inputs, type RunResult, runPlan, viewsOf } from '../engine/run.js';
import type { Sources } from '../engine/spills.js';
import { throwIfAborted, type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { writeExactly } from '../io/descriptor.js';
import {
  checkDestination,
  type Destination,
  destinationsOf,
  lackOfDisk,
  previousReceipt,
} from '../io/output/destination.js';
import { clearLeftovers } from '../io/output/leftovers.js';
import { Staging } from '../io/output/staging.js';
import type { Source } from '../io/source.js';
import { explainSystemError } from '../io/system-error.js';
import { describeTensor, type TensorDescription } from '../plan/description.js';
import type { Plan } from '../plan/plan.js';
import type { ExtraInputs } from './inputs.js';
import type { JobOptions, WarningLog } from './job.js';
import { type SizedTensor, type Summary, summarize } from './summary.js';

/** What every writing job takes. */
export interface WriteOptions extends JobOptions {
  /** Plan and check, but write nothing. */
  readonly dryRun?: boolean;
  /** Replace an existing destination. */
  readonly force?: boolean;
}

export interface WriteResult extends Summary {
  readonly dryRun: boolean;
  readonly files: readonly {
    readonly name: string;
    readonly bytes: number;
    readonly tensors: readonly TensorDescription[];
  }[];
  readonly dropped: Plan['dropped'];
  readonly warnings: readonly Warning[];
  /** Absent in a dry run. */
  readonly receipt?: Receipt;
}

export interface WriteJob extends Omit<Inputs, 'sources'> {
  readonly checkpoint: Checkpoint;
  readonly destination: Destination;
  readonly request: Pick<Request, 'command' | 'options'>;
  readonly options: WriteOptions;
  readonly warnings: WarningLog;
  readonly inputs: ExtraInputs;
  /** Makes a file that needs the run's hashes. */
  readonly closingFile?: (result: RunResult) => { readonly name: string; readonly text: string };
}

async function sourcesOf(checkpoint: Checkpoint, plan: Plan): Promise<Sources> {
  const sources = weightSources(checkpoint);
  for (const { runs } of viewsOf(plan)) {
    for (const { file } of runs) {
      if (!sources.has(file)) sources.set(file, (await checkpoint.folder.open(file)) as Source);
    }
  }
  return sources;
}

/** Side files count too: a destination named `config.json` must not replace the model's. */
async function guardDestinations(
  { checkpoint, options, inputs }: WriteJob,
  destinations: readonly Destination[],
): Promise<void> {
  const sideFiles = checkpoint.dialect !== 'gguf' && checkpoint.folder.path ? await openSideFiles(checkpoint) : [];
  const sources = [...checkpoint.files.map((file) => file.source), ...sideFiles, ...inputs.sources];
  for (const destination of destinations) checkDestination(destination, sources, options.force ?? false);
}

function writeText(staging: Staging, name: string, text: string): ReceiptFile {
  const bytes = Buffer.from(text);
  writeExactly(staging.create(name, bytes.length), 0, bytes);
  return { name, bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex'), tensors: [] };
}

/** One for each weight, however many tensors it is stored in. */
function weightsOf({ files }: Plan): SizedTensor[] {
  const tensors = files.flatMap((file) => file.tensors);
  const parts = groupBy(
    tensors.filter(({ part }) => part),
    ({ part }) => part?.weight.name ?? '',
  );
  const joined = [...parts.values()].map((members) => ({
    ...(members[0].part?.weight ?? members[0]),
    bytes: members.reduce((sum, { bytes }) => sum + bytes, 0),
  }));
  return [...tensors.filter(({ part }) => !part), ...joined];
}

async function execute(job: WriteJob, plan: Plan): Promise<Receipt | undefined> {
  const { checkpoint, options, warnings } = job;
  const destinations = destinationsOf(
    job.destination,
    plan.files.map(({ name }) => name),
  );
  const [destination = job.destination] = destinations;
  const previous = previousReceipt(destination);
  if (!options.dryRun) clearLeftovers(destination.path);
  await guardDestinations(job, destinations);
  const sources = await sourcesOf(checkpoint, plan);
  const isRemote = [...sources.values()].some((source) => source.descriptor === undefined);
  const resources = resourcesFor(viewsOf(plan), isRemote, options);
  const shortage = lackOfDisk(
    destination,
    plan.files.reduce((sum, file) => sum + file.bytes, 0),
  );
  if (shortage && !options.dryRun) throw new WeightsmithError('disk-full', shortage);
  warnings.add(plan.warnings);
  if (shortage) warnings.add([{ code: 'disk-full', message: shortage }]);
  if (options.dryRun) return undefined;

  const staging = new Staging(destination);
  try {
    const result = await runPlan(plan, { ...job, sources }, staging, resources, options);
    warnings.add(runWarnings(result, plan));
    const request = { ...job.request, origin: originOf(checkpoint), inputs: job.inputs.sources, previous };
    const built = buildReceipt(request, plan, sources, result, warnings.all);
    const closing = job.closingFile?.(result);
    const receipt = closing
      ? { ...built, files: [...built.files, writeText(staging, closing.name, closing.text)] }
      : built;
    writeText(staging, destination.receiptName, `${JSON.stringify(receipt, null, 2)}\n`);
    await staging.seal();
    // Something may have taken the name while the job ran.
    await guardDestinations(job, destinations);
    throwIfAborted(options.signal);
    // Windows cannot replace a file that is open.
    if (destination.editsSource) await checkpoint.folder.close();
    staging.publish();
    return receipt;
  } finally {
    staging.discard();
  }
}

/** Checks a plan against its destination and, unless this is a dry run, carries it out. */
export async function writePlan(job: WriteJob, plan: Plan): Promise<WriteResult> {
  const receipt = await execute(job, plan).catch((error: unknown) => {
    throw explainSystemError(error, 'write', job.destination.location);
  });
  const files = plan.files.map(({ name, bytes, tensors }) => ({ name, bytes, tensors: tensors.map(describeTensor) }));
  return {
    dryRun: receipt === undefined,
    ...summarize(weightsOf(plan), files),
    files,
    dropped: plan.dropped,
    warnings: job.warnings.all,
    receipt,
  };
}
