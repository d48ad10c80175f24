// One run of a plan, or of one part of it: its checks, its lock and journal, and what it leaves if it fails.

import fs from 'node:fs';
import { type Checkpoint, originOf, weightSources } from '../checkpoint/checkpoint.js';
import { hasRemote, type Resources, resourcesFor } from '../engine/resources.js';
import type { Sources } from '../engine/spills.js';
import { WeightsmithError } from '../errors.js';
import { explainSystemError } from '../io/descriptor.js';
import { removeTree } from '../io/files.js';
import { checkWritable, lackOfDisk, previousReceipt } from '../io/output/destination.js';
import { WHOLE } from '../io/output/lock.js';
import { isBeingPublished } from '../io/output/publish.js';
import { Staging } from '../io/output/staging.js';
import { siblingWorkspacePath, Workspace } from '../io/output/workspace.js';
import type { Source } from '../io/source.js';
import type { Plan } from '../plan/plan.js';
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
import type { Summary } from './summary.js';

interface Planned {
  readonly whole: Plan;
  /** What this run writes of it. */
  readonly plan: Plan;
  readonly summary: Summary;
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

export class Execution {
  readonly #job: WriteJob;
  readonly #planned: Planned;
  readonly #workspace: Workspace;
  readonly #scope: string;
  readonly #staging: Staging;

  constructor(job: WriteJob, planned: Planned) {
    const { part } = job.options;
    this.#job = job;
    this.#planned = planned;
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
    const { plan } = this.#planned;
    // What a killed run has half published is settled first, by a run of the whole job or by `join`.
    if (!isBeingPublished(this.#workspace)) replacement.check();
    checkWritable(this.#workspace.path, destination.location);
    const resources = resourcesFor(viewsOf(plan), hasRemote(await this.#sources()), options);
    const bytes = plan.files.reduce((sum, file) => sum + file.bytes, 0) - this.#staging.bytesTaken(namesOf(plan));
    const shortage = lackOfDisk(this.#workspace.path, destination.location, bytes);
    if (shortage && !options.dryRun) throw new WeightsmithError('disk-full', shortage);
    warnings.add(plan.warnings);
    if (shortage) warnings.add([{ code: 'disk-full', message: shortage }]);
    const beside = siblingWorkspacePath(destination.path);
    if (beside !== this.#workspace.path && fs.existsSync(beside)) warnings.add([strandedWarning(beside)]);
    return resources;
  }

  #sources(): Promise<Sources> {
    return sourcesOfPlan(this.#job.checkpoint, this.#planned.whole);
  }

  async #prepare(): Promise<Prepared> {
    const { request, inputs, destination, manifest } = this.#job;
    const { whole, summary } = this.#planned;
    const sources = await this.#sources();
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
    const names = allNamesOf({ names: namesOf(this.#planned.whole), manifest: this.#job.manifest });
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
    const { plan } = this.#planned;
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
