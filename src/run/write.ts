// One run of a plan, or of one part of it: its checks, its lock and journal, what it leaves if it fails, and its result.

import fs from 'node:fs';
import { type Checkpoint, originOf, weightSources } from '../checkpoint/checkpoint.js';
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
import type { Source } from '../io/source.js';
import { checkPart, type JobPart, planOfPart } from '../plan/parts.js';
import { checkPlanLimits, describeTensor, type Plan, type TensorDescription } from '../plan/plan.js';
import { viewsOf } from '../plan/units.js';
import { runPlan } from './fill.js';
import { differenceBetween, identityOf, SourceStates } from './identity.js';
import { checkInterrupted, protectedSources, type WriteJob } from './job.js';
import { Journal } from './journal.js';
import { areaNameOf, contentsDigest, partRecordPath, writePartRecord } from './part-records.js';
import {
  allNamesOf,
  checkStaged,
  closeAndPublish,
  type Outcome,
  settlePublishing,
  type WholeJob,
} from './publishing.js';
import { buildReceipt, type Receipt, runWarnings } from './receipt.js';
import { Replacement } from './replacing.js';
import { isResumable, restartWarning, resumedWarning, strandedWarning, withResumeAdvice } from './resuming.js';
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
  const joined = [...subtensors.values()].map((members) => ({
    ...(members[0].subtensor?.weight ?? members[0]),
    bytes: members.reduce((sum, { bytes }) => sum + bytes, 0),
  }));
  return [...tensors.filter(({ subtensor }) => !subtensor), ...joined];
}

interface Prepared {
  readonly sources: Sources;
  readonly states: SourceStates;
  readonly wholeJob: WholeJob;
  readonly replacement: Replacement;
}

const namesOf = ({ files }: Plan): string[] => files.map(({ name }) => name);

/** By name, the files that a plan takes bytes from: the weights, and the side files that it copies. */
export async function sourcesOfPlan(checkpoint: Checkpoint, plan: Plan): Promise<Sources> {
  const sources = weightSources(checkpoint);
  for (const { file } of viewsOf(plan).flatMap(({ extents }) => extents)) {
    if (!sources.has(file)) sources.set(file, (await checkpoint.folder.open(file)) as Source);
  }
  return sources;
}

class Execution {
  readonly #job: WriteJob;
  readonly #whole: Plan;
  /** What this run writes of it. */
  readonly #plan: Plan;
  readonly #summary: Summary;
  readonly #workspace: Workspace;
  readonly #scope: string;
  readonly #staging: Staging;

  constructor(job: WriteJob, whole: Plan, plan: Plan, summary: Summary) {
    const { part } = job.options;
    this.#job = job;
    this.#whole = whole;
    this.#plan = plan;
    this.#summary = summary;
    this.#workspace = new Workspace(job.destination);
    this.#scope = part ? areaNameOf(part) : WHOLE;
    this.#staging = new Staging(this.#workspace.area(this.#scope), job.destination.folder);
  }

  /** A dry run. */
  async rehearse(): Promise<void> {
    const { options, warnings } = this.#job;
    const replacement = await this.#replacement();
    await this.#check(replacement);
    if (!options.part && !isBeingPublished(this.#workspace))
      warnings.add((await replacement.clearance(options)).warnings);
    await checkInterrupted(options.signal);
  }

  /** Gives the receipt. That of a part has only its own files, and is not published. */
  async run(): Promise<Receipt> {
    const { signal, part } = this.#job.options;
    const workspace = this.#workspace;
    try {
      if (workspace.exists) await workspace.lock(this.#scope, signal);
      const prepared = await this.#prepare();
      const finished = part ? undefined : await this.#recover(prepared);
      if (finished) return finished;
      const resources = await this.#check(prepared.replacement);
      await workspace.lock(this.#scope, signal);
      return await this.#write(prepared, resources);
    } finally {
      workspace.close();
    }
  }

  /** All that can be checked without writing. */
  async #check(replacement: Replacement): Promise<Resources> {
    const { options, warnings, destination } = this.#job;
    const plan = this.#plan;
    // What a killed run has half published is settled first, by a run of the whole job or by `join`.
    if (!isBeingPublished(this.#workspace)) replacement.check();
    checkWritable(this.#workspace.path, destination.location);
    const resources = resourcesFor(
      viewsOf(plan),
      hasRemote(await sourcesOfPlan(this.#job.checkpoint, this.#whole)),
      options,
    );
    const bytes = plan.files.reduce((sum, file) => sum + file.bytes, 0) - this.#staging.bytesTaken(namesOf(plan));
    const shortage = lackOfDisk(this.#workspace.path, destination.location, bytes);
    if (shortage && !options.dryRun) throw new WeightsmithError('disk-full', shortage);
    warnings.add(plan.warnings);
    if (shortage) warnings.add([{ code: 'disk-full', message: shortage }]);
    const beside = siblingWorkspacePath(destination.path);
    if (beside !== this.#workspace.path && fs.existsSync(beside)) warnings.add([strandedWarning(beside)]);
    return resources;
  }

  async #prepare(): Promise<Prepared> {
    const { request, inputs, destination, manifest } = this.#job;
    const [whole, summary] = [this.#whole, this.#summary];
    const sources = await sourcesOfPlan(this.#job.checkpoint, this.#whole);
    const states = await SourceStates.of([...sources.values(), ...inputs.sources]);
    const identity = identityOf(request, whole, states);
    return {
      sources,
      states,
      replacement: await this.#replacement(),
      wholeJob: { identity, stamps: states.stamps, kind: destination.kind, names: namesOf(whole), summary, manifest },
    };
  }

  /** Gives the receipt if this very job was done, and died only as it was being published. */
  async #recover({ wholeJob: { identity }, states: { stamps, changedAtMs } }: Prepared): Promise<Receipt | undefined> {
    const { destination, options, warnings } = this.#job;
    const finished = await settlePublishing(this.#workspace, destination.path, { options, warnings });
    if (!finished || differenceBetween(identity, finished.note.identity)) return undefined;
    const { note, receipt } = finished;
    const isSameSource = note.stamps ? note.stamps === stamps : changedAtMs <= Date.parse(receipt.createdAt);
    if (!isSameSource) return undefined;
    warnings.add(receipt.warnings);
    return receipt;
  }

  /** A part replaces nothing. */
  async #replacement(): Promise<Replacement> {
    const { checkpoint, destination, options, inputs } = this.#job;
    const sources = await protectedSources(checkpoint, inputs);
    const names = allNamesOf({ names: namesOf(this.#whole), manifest: this.#job.manifest });
    return new Replacement({ destination, names, sources }, Boolean(options.force || options.part));
  }

  async #write(prepared: Prepared, resources: Resources): Promise<Receipt> {
    const workspace = this.#workspace;
    const area = workspace.area(this.#scope);
    let journal: Journal | undefined;
    try {
      journal = new Journal(area, prepared.wholeJob.identity, prepared.states);
      removeTree(partRecordPath(area));
      if (journal.discarded) this.#job.warnings.add([restartWarning(journal.discarded)]);
      const outcome = await this.#fill(prepared, journal, resources).finally(() => journal?.close());
      return await this.#finish(prepared, outcome);
    } catch (caught) {
      const error = explainSystemError(caught, 'write', this.#job.destination.location);
      this.#staging.close();
      if (isResumable(error) && journal?.hasProgress) throw withResumeAdvice(error, workspace.location);
      if (isBeingPublished(workspace)) throw error;
      // What is there is the work of whoever has the lock.
      workspace.checkLocked();
      workspace.removeArea(this.#scope);
      throw error;
    }
  }

  async #fill({ sources, states }: Prepared, journal: Journal, resources: Resources): Promise<Outcome> {
    const { checkpoint, request, inputs, options, warnings, importanceFile } = this.#job;
    const plan = this.#plan;
    const names = new Set(namesOf(plan));
    const hashedSources = this.#job.hashedSources?.filter(({ source }) => names.has(source.name));
    const result = await runPlan(
      plan,
      { sources, importanceFile, hashedSources },
      { staging: this.#staging, journal, onResume: (kept) => warnings.add([resumedWarning(kept, resources)]) },
      resources,
      options,
    );
    states.checkUnchanged();
    warnings.add(runWarnings(result, plan));
    const previous = previousReceipt(this.#job.destination);
    const asked = { ...request, origin: originOf(checkpoint), inputs: inputs.sources, previous };
    return {
      receipt: buildReceipt(asked, plan, sources, result, warnings.all),
      sourceHashes: [...result.sourceHashes],
    };
  }

  async #finish({ wholeJob: job, states, replacement }: Prepared, outcome: Outcome): Promise<Receipt> {
    const { checkpoint, destination, options, warnings } = this.#job;
    const [workspace, staging] = [this.#workspace, this.#staging];
    if (options.part) {
      await staging.seal();
      const contents = await contentsDigest(states, workspace, options.part, options);
      states.checkUnchanged();
      await checkStaged(staging, outcome.receipt.files, options);
      workspace.checkLocked();
      const source = { contents, changedAtMs: states.changedAtMs };
      writePartRecord(workspace.area(this.#scope), { ...job, ...outcome, part: options.part, source });
      return outcome.receipt;
    }
    const beforePublishing = async (): Promise<void> => {
      if (!destination.editsSource) return;
      // What somebody else has written to the file meanwhile would be lost.
      states.checkUnchanged();
      // Windows cannot replace a file that is open.
      await checkpoint.folder.close();
    };
    const closing = { workspace, staging, destination, replacement, job, outcome, options, warnings };
    return closeAndPublish({ ...closing, beforePublishing });
  }
}

/** Checks a plan against its destination and, unless this is a dry run, carries it out. */
export async function writePlan(job: WriteJob, whole: Plan): Promise<WriteResult> {
  const { dryRun = false, part } = job.options;
  await checkInterrupted(job.options.signal);
  checkPlanLimits(whole, job.destination.location);
  if (part) checkPart(part);
  const plan = part ? planOfPart(whole, part) : whole;
  const summary = summarize(weightsOf(whole), whole.files);
  const execution = new Execution(job, whole, plan, summary);
  let receipt: Receipt | undefined;
  try {
    if (dryRun) await execution.rehearse();
    else receipt = await execution.run();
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
