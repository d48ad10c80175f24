// One run of a plan, or of one part of it: its checks, its lock and journal, and what it leaves if it fails.
import fs from 'node:fs';
import { originOf, weightSources } from '../checkpoint/checkpoint.js';
import { openSideFiles } from '../checkpoint/side-files.js';
import { viewsOf } from '../engine/items.js';
import { Journal } from '../engine/journal.js';
import { buildReceipt, type Receipt, runWarnings } from '../engine/receipt.js';
import { type Resources, resourcesFor } from '../engine/resources.js';
import { runPlan } from '../engine/run.js';
import type { Sources } from '../engine/spills.js';
import { throwIfAborted, WeightsmithError } from '../errors.js';
import { checkDestination, destinationsOf, lackOfDisk, previousReceipt } from '../io/output/destination.js';
import { WHOLE } from '../io/output/lock.js';
import { finishPublishing, settleAside } from '../io/output/publish.js';
import { Staging } from '../io/output/staging.js';
import { Workspace } from '../io/output/workspace.js';
import type { Source } from '../io/source.js';
import { explainSystemError } from '../io/system-error.js';
import type { Plan } from '../plan/plan.js';
import { differenceBetween, identityOf, SourceStates } from './identity.js';
import { areaNameOf, type Outcome, partRecordPath, type WholeJob, writePartRecord } from './parts/record.js';
import { closeAndPublish, type PublishedNote } from './publishing.js';
import { isResumable, restartWarning, resumedWarning, withResumeAdvice } from './resuming.js';
import type { Summary } from './summary.js';
import type { WriteJob } from './write.js';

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
}

const namesOf = ({ files }: Plan): string[] => files.map(({ name }) => name);

export class Execution {
  readonly #job: WriteJob;
  readonly #planned: Planned;
  readonly #destinations: ReturnType<typeof destinationsOf>;
  readonly #workspace: Workspace;
  readonly #scope: string;
  readonly #staging: Staging;

  constructor(job: WriteJob, planned: Planned) {
    const { part } = job.options;
    this.#job = job;
    this.#planned = planned;
    this.#destinations = destinationsOf(job.destination, namesOf(planned.whole));
    this.#workspace = new Workspace(job.destination);
    this.#scope = part ? areaNameOf(part) : WHOLE;
    this.#staging = new Staging(this.#workspace.area(this.#scope), job.destination.folder);
  }

  /** All that can be checked without writing. */
  async check(): Promise<Resources> {
    const { options, warnings } = this.#job;
    const { plan } = this.#planned;
    await this.#guardDestinations();
    const isRemote = [...(await this.#sources()).values()].some((source) => source.descriptor === undefined);
    const resources = resourcesFor(viewsOf(plan), isRemote, options);
    const bytes = plan.files.reduce((sum, file) => sum + file.bytes, 0);
    const shortage = lackOfDisk(this.#destinations[0], bytes - this.#staging.bytesTaken(namesOf(plan)));
    if (shortage && !options.dryRun) throw new WeightsmithError('disk-full', shortage);
    warnings.add(plan.warnings);
    if (shortage) warnings.add([{ code: 'disk-full', message: shortage }]);
    return resources;
  }

  /** Gives the receipt. That of a part has only its own files, and is not published. */
  async run(): Promise<Receipt> {
    const { signal, part } = this.#job.options;
    const workspace = this.#workspace;
    try {
      if (workspace.exists) await workspace.lock(this.#scope, signal);
      const prepared = await this.#prepare();
      const finished = part ? undefined : this.#recover(prepared.wholeJob);
      if (finished) return finished;
      const resources = await this.check();
      await workspace.lock(this.#scope, signal);
      return await this.#write(prepared, resources);
    } finally {
      workspace.close();
    }
  }

  async #sources(): Promise<Sources> {
    const { checkpoint } = this.#job;
    const sources = weightSources(checkpoint);
    for (const { file } of viewsOf(this.#planned.whole).flatMap(({ runs }) => runs)) {
      if (!sources.has(file)) sources.set(file, (await checkpoint.folder.open(file)) as Source);
    }
    return sources;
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
      wholeJob: { identity, kind: destination.kind, names: namesOf(whole), summary, manifest },
    };
  }

  /** Gives the receipt if this very job was done, and died only as it was being published. */
  #recover({ identity }: WholeJob): Receipt | undefined {
    const { path } = this.#job.destination;
    settleAside(path);
    const finished = finishPublishing(this.#workspace, path);
    if (!finished || differenceBetween(identity, (finished.note as PublishedNote).identity)) return undefined;
    const receipt = finished.receipt as Receipt;
    this.#job.warnings.add(receipt.warnings);
    return receipt;
  }

  /** Side files count too: a destination named `config.json` must not replace the model's. A part replaces nothing. */
  async #guardDestinations(): Promise<void> {
    const { checkpoint, options, inputs } = this.#job;
    const sideFiles = checkpoint.dialect !== 'gguf' && checkpoint.folder.path ? await openSideFiles(checkpoint) : [];
    const sources = [...checkpoint.files.map((file) => file.source), ...sideFiles, ...inputs.sources];
    const mayExist = Boolean(options.force || options.part);
    for (const destination of this.#destinations) checkDestination(destination, sources, mayExist);
  }

  async #write(prepared: Prepared, resources: Resources): Promise<Receipt> {
    const workspace = this.#workspace;
    const area = workspace.area(this.#scope);
    let journal: Journal | undefined;
    try {
      journal = new Journal(area, prepared.wholeJob.identity);
      fs.rmSync(partRecordPath(area), { force: true });
      if (journal.discarded) this.#job.warnings.add([restartWarning(journal.discarded)]);
      const outcome = await this.#fill(prepared, journal, resources).finally(() => journal?.close());
      return await this.#finish(prepared.wholeJob, outcome);
    } catch (caught) {
      const error = explainSystemError(caught, 'write', this.#job.destination.location);
      this.#staging.close();
      if (isResumable(error) && journal?.hasProgress) throw withResumeAdvice(error, workspace.location);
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
    await states.checkUnchanged();
    warnings.add(runWarnings(result, plan));
    const previous = previousReceipt(this.#destinations[0]);
    const asked = { ...request, origin: originOf(checkpoint), inputs: inputs.sources, previous };
    return {
      receipt: buildReceipt(asked, plan, sources, result, warnings.all),
      sourceHashes: [...result.sourceHashes],
    };
  }

  async #finish(job: WholeJob, outcome: Outcome): Promise<Receipt> {
    const { checkpoint, options } = this.#job;
    const [workspace, staging, destination] = [this.#workspace, this.#staging, this.#destinations[0]];
    if (options.part) {
      await staging.seal();
      workspace.checkLocked();
      writePartRecord(workspace.area(this.#scope), { ...job, ...outcome, part: options.part });
      return outcome.receipt;
    }
    const beforePublishing = async (): Promise<void> => {
      // Something may have taken the name while the job ran.
      await this.#guardDestinations();
      throwIfAborted(options.signal);
      // Windows cannot replace a file that is open.
      if (destination.editsSource) await checkpoint.folder.close();
    };
    return closeAndPublish({ workspace, staging, destination, job, outcome, beforePublishing });
  }
}
