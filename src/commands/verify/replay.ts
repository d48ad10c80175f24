// `--source`: plans the recorded job again, and compares what it gives with the record.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { type Checkpoint, originOf } from '../../checkpoint/checkpoint.js';
import { WeightsmithError } from '../../errors.js';
import { isFault, type Outcome } from '../../formats/shared/examine.js';
import { explainSystemError } from '../../io/descriptor.js';
import { removeTree } from '../../io/files.js';
import type { Folder } from '../../io/source.js';
import { recipeText } from '../../recipes/rules/recover.js';
import { type JobOptions, type WarningLog, withCheckpoint } from '../../run/job.js';
import type { OutputRecord } from '../../run/read-receipt.js';
import { isOfFolder } from '../../run/read-receipt.js';
import type { StoredReceipt } from '../../run/receipt-schema.js';
import { type PlanTaking, TAKE_PLAN } from '../../run/write.js';
import { counted } from '../../text/phrases.js';
import { packageVersion } from '../../version.js';
import { Corrections } from './corrections.js';
import { compareFiles } from './hashes.js';
import { readBack } from './read-back.js';
import { RULES_KIND, recordedChanges, recordedJob } from './recorded-job.js';
import { comparePlan } from './replay-compare.js';
import { withHistory } from './replay-header.js';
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

function keysSetEarlier(receipts: readonly StoredReceipt[], finder: InputFinder): Set<string> {
  const earlier = receipts.filter((each) => each.command === 'meta' && new Corrections(each.weightsmithVersion).areAny);
  const changes = earlier.flatMap((each) => recordedChanges(each, finder));
  return new Set(changes.flatMap((change) => ('set' in change ? [change.set] : [])));
}

/** `--fit` counts a GGUF's header. Where today's is longer or shorter, the tensors get the room that they had. */
async function withSameRoom(
  receipt: StoredReceipt,
  request: ReplayRequest,
  finder: InputFinder,
): Promise<StoredReceipt> {
  const { options, files, weightsmithVersion } = receipt;
  const { fit, to } = options;
  if (typeof fit !== 'number' || to !== 'gguf' || !new Corrections(weightsmithVersion).areAny) return receipt;
  let growth = 0;
  const measure: PlanTaking[typeof TAKE_PLAN] = async (_job, plan) => {
    growth = (plan.files[0]?.tensors[0]?.offset ?? 0) - (files[0]?.tensors[0]?.offset ?? 0);
  };
  const unlimited = recordedJob({ ...receipt, options: { ...options, fit: Number.MAX_SAFE_INTEGER } }, finder);
  await unlimited(request.source, destinationFor(request, receipt), { ...request.options, [TAKE_PLAN]: measure });
  return { ...receipt, options: { ...options, fit: fit + growth } };
}

export async function prepareReplay(request: ReplayRequest): Promise<Replay> {
  const { source, record, folder, output, options, warnings } = request;
  const opened = await withCheckpoint(source, options, async (checkpoint) => checkpoint);
  const origin = originOf(opened);
  const receipts = receiptsFrom(record, opened);
  const [first, ...later] = receipts;
  if (!first) return () => replayManifest(request);

  const finder = new InputFinder(request.inputs, [request.target, source], receipts);
  const recordedEdits = () => later.flatMap((each) => recordedChanges(each, finder));
  // A first pass tells which inputs are lost.
  recordedJob(first, finder);
  recordedEdits();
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
    const corrections = new Corrections(first.weightsmithVersion);
    try {
      if (recipe) {
        fs.writeFileSync(path.join(scratch, 'types.txt'), recipe.text);
        finder.standIn(recipe.name, path.join(scratch, 'types.txt'));
      }
      const job = recordedJob(await withSameRoom(first, request, finder), finder);
      const history = { edits: recordedEdits(), setEarlier: keysSetEarlier(receipts, finder), corrections };
      const takePlan: PlanTaking[typeof TAKE_PLAN] = async (planned, plan) => {
        isPlanned = true;
        const edited = await withHistory(planned, plan, history, output);
        outcome = await comparePlan(planned, edited, { record, folder, origin, scratch, warnings, corrections });
      };
      await job(source, destinationFor(request, first), { ...options, [TAKE_PLAN]: takePlan });
    } catch (error) {
      // Such as too little --memory.
      if (isPlanned && !isFault(error)) throw error;
      outcome = cannotBeMade(error, origin);
    } finally {
      removeTree(scratch);
    }
    if (outcome?.findings.length === 0) warnings.add(corrections.warnings());
    else if (first.weightsmithVersion !== packageVersion()) {
      const message = `The receipt is from release ${first.weightsmithVersion}, which may have written other bytes than ${packageVersion()}.`;
      warnings.add([{ code: 'other-release', message }]);
    }
    return outcome as Outcome;
  };
}
