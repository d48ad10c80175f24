// `--source`: plans the recorded job again, and compares what it gives with the record.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { readBack } from '../../engine/read-back.js';
import { WeightsmithError } from '../../errors.js';
import type { Folder } from '../../io/source.js';
import { explainSystemError } from '../../io/system-error.js';
import { recipeText } from '../../recipes/rules/recover.js';
import { counted } from '../../text/phrases.js';
import { packageVersion } from '../../version.js';
import { type JobOptions, type WarningLog, withCheckpoint } from '../job.js';
import { type PlanTaking, TAKE_PLAN } from '../write.js';
import { isOfFolder } from './find-record.js';
import { compareFiles } from './hashes.js';
import { isFault, type Outcome } from './outcome.js';
import type { StoredReceipt } from './receipt-schema.js';
import type { OutputRecord } from './record.js';
import { RULES_KIND, recordedChanges, recordedJob } from './recorded-job.js';
import { comparePlan } from './replay-compare.js';
import { withEdits } from './replay-header.js';
import { InputFinder } from './replay-inputs.js';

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
function receiptsFrom({ receipts }: OutputRecord, { files, dialect }: Checkpoint): readonly StoredReceipt[] {
  const read = ({ source }: StoredReceipt): boolean => source.files[0]?.bytes === files[0]?.source.size;
  return dialect === 'gguf' ? receipts.slice(Math.max(0, receipts.findIndex(read))) : receipts;
}

/** Nothing is written there. It tells the job the kind of its output, and a cast which folder is not its source. */
function destinationFor({ record, folder }: ReplayRequest, { files }: StoredReceipt): string {
  if (isOfFolder(record)) return folder.path === undefined ? 'replay' : folder.path;
  return /\.safetensors$/i.test(files[0]?.name ?? '') ? 'replay.safetensors' : 'replay.gguf';
}

/** The recipe that stands in for a lost one has a rule for each tensor, which reproduces a GGUF's types. */
function lostRecipe(
  { lost }: InputFinder,
  { record, output }: ReplayRequest,
): { name: string; text: string } | undefined {
  const [name] = [...lost].find(([, kind]) => kind === RULES_KIND) ?? [];
  if (name === undefined || output?.dialect !== 'gguf' || record.receipts[0]?.options.pruneLayers) return undefined;
  return { name, text: recipeText([...output.weights.values()]) };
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

export async function prepareReplay(request: ReplayRequest): Promise<Replay> {
  const { source, record, folder, output, options, warnings } = request;
  const opened = await withCheckpoint(source, options, async (checkpoint) => checkpoint);
  const origin = originOf(opened);
  const receipts = receiptsFrom(record, opened);
  const [first, ...later] = receipts;
  if (!first) return () => replayManifest(request);

  const finder = new InputFinder(request.inputs, [request.target, source], receipts);
  const resolve = () => ({
    job: recordedJob(first, finder),
    edits: later.flatMap((each) => recordedChanges(each, finder)),
  });
  // The first pass tells which inputs are lost.
  resolve();
  finder.settleRenamed();
  const recipe = lostRecipe(finder, request);
  if (recipe) {
    finder.lost.delete(recipe.name);
    const message = `The recipe ${recipe.name} was not found, so the output's own types stand in for it.`;
    warnings.add([{ code: 'recipe-missing', message }]);
  }
  finder.checkNoneLost();
  warnings.add(finder.sizeWarnings());

  return async () => {
    const scratch = makeScratch();
    let outcome: Outcome | undefined;
    let isPlanned = false;
    try {
      if (recipe) {
        fs.writeFileSync(path.join(scratch, 'types.txt'), recipe.text);
        finder.standIn(recipe.name, path.join(scratch, 'types.txt'));
      }
      const { job, edits } = resolve();
      const takePlan: PlanTaking[typeof TAKE_PLAN] = async (planned, plan) => {
        isPlanned = true;
        const edited = await withEdits(planned, plan, edits, output);
        outcome = await comparePlan(planned, edited, { record, folder, origin, scratch, warnings });
      };
      await job(source, destinationFor(request, first), { ...options, [TAKE_PLAN]: takePlan });
    } catch (error) {
      // Such as too little --memory.
      if (isPlanned && !isFault(error)) throw error;
      outcome = cannotBeMade(error, origin);
    } finally {
      fs.rmSync(scratch, { recursive: true, force: true });
    }
    if (outcome?.findings.length && first.weightsmithVersion !== packageVersion()) {
      const message = `The receipt is from release ${first.weightsmithVersion}, which may have written other bytes than ${packageVersion()}.`;
      warnings.add([{ code: 'other-release', message }]);
    }
    return outcome as Outcome;
  };
}
