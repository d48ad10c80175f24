// One run of a plan, or of one part of it: its checks, its lock and journal, what it leaves if it fails, and its result.

import fs from 'node:fs';
import { type Checkpoint, originOf, sourcesOfViews } from '../checkpoint/checkpoint.js';
import { hasRemote, type Resources, resourcesFor } from '../engine/resources.js';
import type { Sources } from '../engine/spills.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { groupBy } from '../group-by.js';
import { explainSystemError } from '../io/descriptor.js';
import { removeTree } from '../io/files.js';
import { checkWritable, lackOfDisk, previousReceipt } from '../io/output/destination.js';
import { WHOLE } from '../io/output/lock.js';
import { isBeingPublished } from '../io/output/publish.js';
import { Staging } from '../io/output/staging.js';
import { siblingWorkspacePath, Workspace } from '../io/output/workspace.js';
import { chosenBackEnd } from '../kernels/back-end.js';
import { checkPart, type JobPart, planOfPart } from '../plan/parts.js';
import { checkPlanLimits, describeTensor, type Plan, type TensorDescription } from '../plan/plan.js';
import { viewsOf } from '../plan/units.js';
import { runPlan } from './fill.js';
import { differenceBetween, identityOf, SourceStates } from './identity.js';
import { checkInterrupted, protectedSources, type WriteJob } from './job.js';
import { Journal } from './journal.js';
import { type Clearing, clearingFor } from './outputs.js';
import { areaNameOf, contentsDigest, partRecordPath, writePartRecord } from './part-records.js';
import { checkStaged, type Outcome, settlePublishing, type WholeJob } from './publishing.js';
import { buildReceipt, type Receipt, runWarnings } from './receipt.js';
import { isResumable, type Kept, restartWarning, resumedWarning, withResumeAdvice } from './resuming.js';
import { type SizedTensor, type Summary, summarize } from './summary.js';

export interface WriteResult extends Summary {
  readonly dryRun: boolean;
  readonly files: readonly {
    readonly name: string;
    readonly bytes: number;
    readonly tensors: readonly TensorDescription[];
  }[];
  readonly dropped: Plan['dropped'];
  readonly warnings: readonly Warning[];
  /** Set for a part. All else then tells of its files alone. */
  readonly part?: JobPart;
  /** Absent in a dry run. */
  readonly receipt?: Receipt;
}

/** One for each weight, however many tensors it is stored in. */
export function weightsOf({ files }: Plan): SizedTensor[] {
  const tensors = files.flatMap((file) => file.tensors);
  const subtensors = groupBy(
    tensors.filter(({ subtensor }) => subtensor),
    ({ subtensor }) => subtensor?.weight.name ?? '',
  );
  const joined = [...subtensors.values()].map((members) => {
    const { name, dtype, shape } = members[0].subtensor?.weight ?? members[0];
    return { name, dtype, shape, bytes: members.reduce((sum, { bytes }) => sum + bytes, 0) };
  });
  return [...tensors.filter(({ subtensor }) => !subtensor), ...joined];
}

interface Prepared {
  readonly sources: Sources;
  readonly states: SourceStates;
  readonly wholeJob: WholeJob;
  readonly clearing: Clearing;
}

const namesOf = ({ files }: Plan): string[] => files.map(({ name }) => name);

/** By name, the files that a plan takes bytes from: the weights, and the side files that it copies. */
export function sourcesOfPlan(checkpoint: Checkpoint, plan: Plan): Promise<Sources> {
  return sourcesOfViews(checkpoint, viewsOf(plan));
}

interface Run extends WriteJob {
  readonly whole: Plan;
  /** What this run writes of it. */
  readonly plan: Plan;
  readonly summary: Summary;
  readonly workspace: Workspace;
  readonly scope: string;
  readonly staging: Staging;
}

/** A dry run. */
async function rehearse(run: Run): Promise<void> {
  const { options, warnings } = run;
  const clearing = await clearingOf(run);
  await check(run, clearing);
  if (!options.part && !isBeingPublished(run.workspace)) warnings.add(await clearing.warnings(options));
  await checkInterrupted(options.signal);
}

/** Gives the receipt. That of a part has only its own files, and is not published. */
async function carryOut(run: Run): Promise<Receipt> {
  const { workspace } = run;
  const { signal, part } = run.options;
  try {
    if (workspace.exists) await workspace.lock(run.scope, signal);
    const prepared = await prepare(run);
    const finished = part ? undefined : await recover(run, prepared);
    if (finished) return finished;
    const resources = await check(run, prepared.clearing);
    await workspace.lock(run.scope, signal);
    await run.beforeWriting?.();
    return await write(run, prepared, resources);
  } finally {
    workspace.close();
  }
}

/** All that can be checked without writing. */
async function check(run: Run, clearing: Clearing): Promise<Resources> {
  const { options, warnings, destination, plan } = run;
  // A wrong WEIGHTSMITH_KERNELS is refused now, and not by a worker.
  chosenBackEnd();
  // What a killed run has half published is settled first, by a run of the whole job or by `join`.
  if (!isBeingPublished(run.workspace)) clearing.check();
  checkWritable(run.workspace.path, destination.location);
  const isRemote = hasRemote(await sourcesOfPlan(run.checkpoint, run.whole));
  const resources = resourcesFor(viewsOf(plan), isRemote, options, { inSlices: true });
  const bytes = plan.files.reduce((sum, file) => sum + file.bytes, 0) - run.staging.bytesTaken(namesOf(plan));
  const shortage = lackOfDisk(run.workspace.path, destination.location, bytes);
  if (shortage && !options.dryRun) throw new WeightsmithError('disk-full', shortage);
  warnings.add(plan.warnings);
  if (shortage) warnings.add([{ code: 'disk-full', message: shortage }]);
  const beside = siblingWorkspacePath(destination.path);
  if (beside !== run.workspace.path && fs.existsSync(beside)) {
    const found = `An unfinished run left its work in ${beside}, from where it cannot be moved to the destination`;
    warnings.add([{ code: 'restarted', message: `${found}, so this one starts afresh. That folder can be deleted.` }]);
  }
  return resources;
}

async function prepare(run: Run): Promise<Prepared> {
  const { request, inputs, destination, manifest, outputs, card, whole, summary } = run;
  const sources = await sourcesOfPlan(run.checkpoint, whole);
  const states = await SourceStates.of([...sources.values(), ...inputs.sources]);
  const identity = identityOf(request, whole, states);
  return {
    sources,
    states,
    clearing: await clearingOf(run),
    wholeJob: {
      identity,
      stamps: states.stamps,
      kind: destination.kind,
      names: namesOf(whole),
      summary,
      manifest,
      outputs,
      card,
    },
  };
}

/** Gives the receipt if this very job was done, and died only as it was being published. */
async function recover(run: Run, { wholeJob, states }: Prepared): Promise<Receipt | undefined> {
  const { destination, options, warnings } = run;
  const finished = await settlePublishing(run.workspace, destination.path, { options, warnings });
  if (!finished || differenceBetween(wholeJob.identity, finished.note.identity)) return undefined;
  const { note, receipt } = finished;
  const isSameSource = note.stamps
    ? note.stamps === states.stamps
    : states.changedAtMs <= Date.parse(receipt.createdAt);
  if (!isSameSource) return undefined;
  warnings.add(receipt.warnings);
  return receipt;
}

/** A part replaces nothing. */
async function clearingOf(run: Run): Promise<Clearing> {
  const { checkpoint, destination, options, inputs, manifest, outputs } = run;
  const sources = await protectedSources(checkpoint, inputs);
  const job = { names: namesOf(run.whole), manifest, outputs };
  return clearingFor(destination, job, sources, Boolean(options.force || options.part));
}

async function write(run: Run, prepared: Prepared, resources: Resources): Promise<Receipt> {
  const { workspace } = run;
  const area = workspace.area(run.scope);
  let journal: Journal | undefined;
  try {
    journal = new Journal(area, prepared.wholeJob.identity, prepared.states);
    removeTree(partRecordPath(area));
    if (journal.discarded) run.warnings.add([restartWarning(journal.discarded)]);
    const outcome = await fill(run, prepared, journal, resources).finally(() => journal?.close());
    return await finish(run, prepared, outcome);
  } catch (caught) {
    const error = explainSystemError(caught, 'write', run.destination.location);
    run.staging.close();
    if (isResumable(error) && journal?.hasProgress) throw withResumeAdvice(error, workspace.location);
    if (isBeingPublished(workspace)) throw error;
    // What is there is the work of whoever has the lock.
    workspace.checkLocked();
    workspace.removeArea(run.scope);
    throw error;
  }
}

async function fill(run: Run, prepared: Prepared, journal: Journal, resources: Resources): Promise<Outcome> {
  const { sources, states } = prepared;
  const { checkpoint, request, inputs, options, warnings, importanceFile, plan } = run;
  const names = new Set(namesOf(plan));
  const hashedSources = run.hashedSources?.filter(({ source }) => names.has(source.name));
  const onResume = (kept: Kept): void => warnings.add([resumedWarning(kept, resources)]);
  const workplace = { sources, importanceFile, hashedSources, staging: run.staging, journal, onResume, resources };
  const result = await runPlan(plan, workplace, options);
  states.checkUnchanged();
  warnings.add(runWarnings(result, plan));
  const previous = previousReceipt(run.destination);
  const asked = { ...request, origin: originOf(checkpoint), sources, inputs: inputs.sources, previous };
  return { receipt: buildReceipt(asked, plan, result, warnings.all), sourceHashes: [...result.sourceHashes] };
}

async function finish(run: Run, { wholeJob: job, states, clearing }: Prepared, outcome: Outcome): Promise<Receipt> {
  const { checkpoint, destination, options, workspace, staging } = run;
  if (options.part) {
    await staging.seal();
    const contents = await contentsDigest(states, workspace, options.part, options);
    states.checkUnchanged();
    await checkStaged(staging, outcome.receipt.files, options);
    workspace.checkLocked();
    const source = { contents, changedAtMs: states.changedAtMs };
    writePartRecord(workspace.area(run.scope), { ...job, ...outcome, part: options.part, source });
    return outcome.receipt;
  }
  const beforePublishing = async (): Promise<void> => {
    if (!destination.editsSource) return;
    // What somebody else has written to the file meanwhile would be lost.
    states.checkUnchanged();
    // Windows cannot replace a file that is open.
    await checkpoint.folder.close();
  };
  return clearing.publish({ ...run, job, outcome, beforePublishing });
}

/** Checks a plan against its destination and, unless this is a dry run, carries it out. */
export async function writePlan(job: WriteJob, whole: Plan): Promise<WriteResult> {
  const { dryRun = false, part } = job.options;
  await checkInterrupted(job.options.signal);
  checkPlanLimits(whole, job.destination.location);
  if (part) checkPart(part);
  const plan = part ? planOfPart(whole, part) : whole;
  const summary = summarize(weightsOf(whole), whole.files);
  const workspace = new Workspace(job.destination);
  const scope = part ? areaNameOf(part) : WHOLE;
  const staging = new Staging(workspace.area(scope), job.destination.folder);
  const run = { ...job, whole, plan, summary, workspace, scope, staging };
  let receipt: Receipt | undefined;
  try {
    if (dryRun) await rehearse(run);
    else receipt = await carryOut(run);
  } catch (error) {
    throw explainSystemError(error, 'write', job.destination.location);
  }
  return {
    dryRun,
    ...(part ? { part, ...summarize(weightsOf(plan), plan.files) } : summary),
    files: plan.files.map(({ name, bytes, tensors }) => ({ name, bytes, tensors: tensors.map(describeTensor) })),
    dropped: plan.dropped,
    warnings: job.warnings.all,
    receipt,
  };
}
