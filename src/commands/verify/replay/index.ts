// `--source`: plans the recorded job again, and compares what it gives with the record.

import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { type Checkpoint, type GgufCheckpoint, originOf } from '../../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../../errors.js';
import { isFault, type Outcome } from '../../../formats/shared/examine-findings.js';
import { explainSystemError } from '../../../io/descriptor.js';
import { removeTree } from '../../../io/files.js';
import type { Folder } from '../../../io/source.js';
import { checkPlanLimits } from '../../../plan/plan.js';
import { recipeText } from '../../../recipes/rules.js';
import { checkInterrupted, type JobOptions, type WarningLog, withCheckpoint, withJob } from '../../../run/job.js';
import { isOfFolder, type OutputRecord } from '../../../run/read-receipt.js';
import type { StoredReceipt } from '../../../run/receipt-schema.js';
import { counted } from '../../../text/phrases.js';
import { packageVersion } from '../../../version.js';
import type { PlannedJob, WritingCommands } from '../../shared/command.js';
import { RULES_FILE } from '../../shared/options.js';
import { compareFiles } from '../hashes.js';
import { readBack } from '../read-back.js';
import { comparePlan } from './compare.js';
import { Corrections, withHistory } from './history.js';
import { InputFinder, type RecordedJob, recordedChanges, recordedJob } from './recorded-job.js';

interface ReplayRequest {
  /** PATH and SRC, as the user gave them. */
  readonly target: string;
  readonly source: string;
  readonly inputs: readonly string[];
  readonly record: OutputRecord;
  readonly folder: Folder;
  readonly output: Checkpoint | undefined;
  readonly options: JobOptions;
  readonly warnings: WarningLog;
  readonly commands: WritingCommands;
}

/** Reads the source. All that can be refused has been by then. */
export type Replay = () => Promise<Outcome>;

function replayManifest({ source, record, options }: ReplayRequest): Promise<Outcome> {
  return withCheckpoint(source, options, async (checkpoint) => {
    const { hashed, findings } = await compareFiles(checkpoint.folder, record.sourceFiles, record.name);
    const readings = [...hashed.keys()].map((each) => ({ source: each, scanned: [], hashed: [] }));
    const odd = findings((await readBack(readings, options)).digests).map(({ file }) => ({
      code: 'source-differs',
      message: `${file} of ${originOf(checkpoint)} is missing, or is not the source that ${record.name} records.`,
      file,
    }));
    return {
      detail: `SHA-256 of ${counted(record.sourceFiles.length, 'source file')}, by ${record.name}`,
      findings: odd,
    };
  });
}

/** After edits in place, the source may be that of the first job, or a copy of the file from before an edit. */
function receiptsFrom({ receipts }: OutputRecord, { files }: Checkpoint): readonly StoredReceipt[] {
  const start = receipts.findIndex(({ source }) => source.files[0]?.bytes === files[0]?.source.size);
  return receipts.slice(Math.max(0, start));
}

function cannotBeMade(error: unknown, origin: string): Outcome {
  if (!(error instanceof WeightsmithError) || error.exitCode !== 2) throw error;
  const message = `The recorded job cannot be run on ${origin}: ${error.message}`;
  return { detail: `${origin} cannot be the source`, findings: [{ code: 'source-differs', message }] };
}

function makeScratch(): string {
  try {
    return fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-verify-'));
  } catch (error) {
    throw explainSystemError(error, 'write', os.tmpdir());
  }
}

function keysSetEarlier(receipts: readonly StoredReceipt[], finder: InputFinder): Set<string> {
  const earlier = receipts.filter((each) => each.command === 'meta' && new Corrections(each.weightsmithVersion).areAny);
  const changes = earlier.flatMap((each) => recordedChanges(each, finder));
  return new Set(changes.flatMap((change) => ('set' in change ? [change.set] : [])));
}

/** Nothing is written there. It tells the job the kind of its output, and a cast which folder is not its source. */
function destinationFor({ record, folder }: ReplayRequest, { files }: StoredReceipt): string {
  if (isOfFolder(record)) return folder.path ?? 'replay';
  return /\.safetensors$/i.test(files[0]?.name ?? '') ? 'replay.safetensors' : 'replay.gguf';
}

/** The replay of a job's receipt, and of those of the edits in place that followed it. */
class ReceiptReplay {
  readonly #request: ReplayRequest;
  /** How messages name the source. */
  readonly #origin: string;
  readonly #receipt: StoredReceipt;
  readonly #edits: readonly StoredReceipt[];
  readonly #finder: InputFinder;
  readonly #corrections: Corrections;
  /** The output, if it is a GGUF. Only that format's header is edited, and has grown between releases. */
  readonly #gguf: GgufCheckpoint | undefined;
  #lostRecipe: string | undefined;

  constructor(request: ReplayRequest, origin: string, receipt: StoredReceipt, edits: readonly StoredReceipt[]) {
    const { inputs, target, source, output } = request;
    this.#request = request;
    this.#origin = origin;
    this.#receipt = receipt;
    this.#edits = edits;
    this.#finder = new InputFinder(inputs, [target, source], [receipt, ...edits]);
    this.#corrections = new Corrections(receipt.weightsmithVersion);
    this.#gguf = output?.dialect === 'gguf' ? output : undefined;
  }

  /** Reads the receipts once, to tell which input files are lost. */
  async findInputs(): Promise<void> {
    const { commands, record, warnings } = this.#request;
    const finder = this.#finder;
    await recordedJob(this.#receipt, commands, finder);
    for (const edit of this.#edits) recordedChanges(edit, finder);
    finder.settleRenamed();
    // A rule for each tensor reproduces a GGUF's types, unless pruning has renamed its layers.
    const [recipe] = [...finder.lost].find(([, kind]) => kind === RULES_FILE) ?? [];
    if (recipe !== undefined && this.#gguf && !record.receipts[0]?.options.pruneLayers) {
      this.#lostRecipe = recipe;
      finder.lost.delete(recipe);
      const message = `The recipe ${recipe} was not found, so the output's own types stand in for it.`;
      warnings.add([{ code: 'recipe-missing', message }]);
    }
    finder.checkNoneLost();
    warnings.add(finder.sizeWarnings());
  }

  async run(): Promise<Outcome> {
    const { warnings } = this.#request;
    const scratch = makeScratch();
    const outcome = await this.#planAndCompare(scratch).finally(() => removeTree(scratch));
    const release = this.#receipt.weightsmithVersion;
    if (outcome.findings.length === 0) warnings.add(this.#corrections.warnings());
    else if (release !== packageVersion()) {
      const message = `The receipt is from release ${release}, which may have written other bytes than ${packageVersion()}.`;
      warnings.add([{ code: 'other-release', message }]);
    }
    return outcome;
  }

  async #planAndCompare(scratch: string): Promise<Outcome> {
    const { commands, record, folder, warnings } = this.#request;
    const [origin, finder, corrections] = [this.#origin, this.#finder, this.#corrections];
    let isPlanned = false;
    try {
      this.#standInForRecipe(path.join(scratch, 'types.txt'));
      const recorded = await this.#withSameRoom(await recordedJob(this.#receipt, commands, finder));
      const edits = this.#edits.flatMap((edit) => recordedChanges(edit, finder));
      const history = { edits, setEarlier: keysSetEarlier([this.#receipt, ...this.#edits], finder), corrections };
      return await this.#withPlan(recorded, async ({ job, plan }) => {
        isPlanned = true;
        const edited = this.#gguf ? await withHistory(job, plan, history, this.#gguf) : plan;
        return comparePlan(job, edited, { record, folder, origin, scratch, warnings, corrections });
      });
    } catch (error) {
      // Such as too little --memory.
      if (isPlanned && !isFault(error)) throw error;
      return cannotBeMade(error, origin);
    }
  }

  #standInForRecipe(file: string): void {
    if (this.#lostRecipe === undefined || !this.#gguf) return;
    fs.writeFileSync(file, recipeText([...this.#gguf.weights.values()]));
    this.#finder.standIn(this.#lostRecipe, file);
  }

  /** `--fit` counts a GGUF's header. Where today's is longer or shorter, the tensors get the room that they had. */
  async #withSameRoom({ command, options }: RecordedJob): Promise<RecordedJob> {
    if (typeof options.fit !== 'number' || !this.#gguf || !this.#corrections.areAny) return { command, options };
    const unlimited = { command, options: { ...options, fit: Number.MAX_SAFE_INTEGER } };
    const today = await this.#withPlan(unlimited, async ({ plan }) => plan.files[0]?.tensors[0]?.offset ?? 0);
    const growth = today - (this.#receipt.files[0]?.tensors[0]?.offset ?? 0);
    return { command, options: { ...options, fit: options.fit + growth } };
  }

  #withPlan<Result>({ command, options }: RecordedJob, use: (planned: PlannedJob) => Promise<Result>): Promise<Result> {
    const destination = destinationFor(this.#request, this.#receipt);
    return withJob({ ...options, ...this.#request.options }, async (job) => {
      const planned = await command.plan(job, this.#request.source, destination);
      await checkInterrupted(job.options.signal);
      checkPlanLimits(planned.plan, destination);
      return use(planned).catch((error: unknown) => {
        throw explainSystemError(error, 'write', destination);
      });
    });
  }
}

export async function prepareReplay(request: ReplayRequest): Promise<Replay> {
  const opened = await withCheckpoint(request.source, request.options, async (checkpoint) => checkpoint);
  const [receipt, ...edits] = receiptsFrom(request.record, opened);
  if (!receipt) return () => replayManifest(request);
  const replay = new ReceiptReplay(request, originOf(opened), receipt, edits);
  await replay.findInputs();
  return () => replay.run();
}
