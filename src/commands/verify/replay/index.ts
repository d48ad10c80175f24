// `--source`: plans the recorded job again, and compares what it gives with the record.

import fs from 'node:fs';
import path from 'node:path';
import { type Checkpoint, type GgufCheckpoint, originOf } from '../../../checkpoint/checkpoint.js';
import { isRefusal, warningIf } from '../../../errors.js';
import { isFault, type Outcome } from '../../../formats/shared/examine-findings.js';
import { explainSystemError } from '../../../io/descriptor.js';
import { inTemporaryFolder } from '../../../io/files.js';
import type { Folder } from '../../../io/source.js';
import { checkPlanLimits } from '../../../plan/plan.js';
import { quantTypeOf } from '../../../quant/index.js';
import { recipeText } from '../../../recipes/rules.js';
import { NO_PIECES } from '../../../run/hash-worker.js';
import { checkInterrupted, type JobOptions, type WarningLog, withCheckpoint, withJob } from '../../../run/job.js';
import { isOfFolder, type OutputRecord } from '../../../run/read-receipt.js';
import type { StoredReceipt } from '../../../run/receipt-schema.js';
import { FLOAT_TYPES } from '../../../tensor/encoding.js';
import type { TensorInfo } from '../../../tensor/weight.js';
import { counted } from '../../../text/phrases.js';
import { packageVersion } from '../../../version.js';
import type { PlannedJob, WritingCommands } from '../../shared/command.js';
import { RULES_FILE } from '../../shared/options.js';
import { compareFiles } from '../contents.js';
import { readBack } from '../read-back.js';
import { comparePlan, differs, type Replaying } from './compare.js';
import { Corrections, withHistory } from './history.js';
import type { PackedRecord } from './packed-record.js';
import { InputFinder, type RecordedJob, recordedChanges, recordedJob } from './recorded-job.js';

/** What is needed of the source before it is planned. */
interface SourceSketch {
  readonly origin: string;
  readonly firstBytes: number | undefined;
}

export function sketchSource(source: string, options: JobOptions): Promise<SourceSketch> {
  return withCheckpoint(source, options, async (checkpoint) => ({
    origin: originOf(checkpoint),
    firstBytes: checkpoint.files[0]?.source.size,
  }));
}

/** The output's types as a recipe, where they may have to stand in for the job's own way of choosing them. */
export function ownRecipeOf(output: Checkpoint | undefined, { receipts }: OutputRecord): string | undefined {
  const wasFitted = receipts.some(({ options }) => typeof options.fit === 'number');
  if (!output || (output.dialect !== 'gguf' && !wasFitted)) return undefined;
  const hasTypeName = ({ dtype }: TensorInfo): boolean =>
    output.dialect === 'gguf' || FLOAT_TYPES.includes(dtype) || quantTypeOf(dtype)?.typeName !== undefined;
  return recipeText([...output.weights.values()].filter(hasTypeName));
}

interface ReplayRequest {
  /** PATH and SRC, as the user gave them. */
  readonly target: string;
  readonly source: string;
  readonly inputs: readonly string[];
  readonly opened: SourceSketch;
  readonly record: PackedRecord;
  readonly folder: Folder;
  /** The output, if it is a GGUF. Only that format's header is edited, and has grown between releases. */
  readonly gguf: GgufCheckpoint | undefined;
  /** As `ownRecipeOf` gives it. */
  readonly ownRecipe: string | undefined;
  readonly options: JobOptions;
  readonly warnings: WarningLog;
  readonly commands: WritingCommands;
}

interface ReceiptReplay extends ReplayRequest, Replaying {
  /** That of the job, and those of the edits in place that followed it. */
  readonly receipts: readonly [StoredReceipt, ...StoredReceipt[]];
  readonly finder: InputFinder;
}

/** Reads the source. All that can be refused has been by then. */
export type Replay = () => Promise<Outcome>;

function replayManifest({ source, record, options }: ReplayRequest): Promise<Outcome> {
  return withCheckpoint(source, options, async (checkpoint) => {
    const { hashed, findings } = await compareFiles(checkpoint.folder, record.sourceFiles, record.name);
    const readings = [...hashed.keys()].map((each) => ({ source: each, scanned: [], hashed: NO_PIECES }));
    const { digests } = await readBack(readings, options);
    const fault = `of ${originOf(checkpoint)} is missing, or is not the source that ${record.name} records.`;
    const detail = `SHA-256 of ${counted(record.sourceFiles.length, 'source file')}, by ${record.name}`;
    return { detail, findings: findings(digests).map(({ file }) => differs(`${file} ${fault}`, { file })) };
  });
}

function keysSetEarlier(receipts: readonly StoredReceipt[], finder: InputFinder): Set<string> {
  const earlier = receipts.filter((each) => each.command === 'meta' && new Corrections(each.weightsmithVersion).areAny);
  const changes = earlier.flatMap((each) => recordedChanges(each, finder));
  return new Set(changes.flatMap((change) => ('set' in change ? [change.set] : [])));
}

/** Nothing is written there. It tells the job the kind of its output, and a cast which folder is not its source. */
function destinationFor({ record, folder, receipts: [{ files }] }: ReceiptReplay): string {
  if (isOfFolder(record)) return folder.path ?? 'replay';
  return /\.safetensors$/i.test(files[0]?.name ?? '') ? 'replay.safetensors' : 'replay.gguf';
}

function withPlan<Result>(
  replay: ReceiptReplay,
  recorded: RecordedJob,
  use: (planned: PlannedJob) => Promise<Result>,
): Promise<Result> {
  const destination = destinationFor(replay);
  return withJob({ ...recorded.options, ...replay.options }, async (job) => {
    const { followsB9222, dropsTowers } = replay.corrections;
    const planned = await recorded.command.plan({ ...job, followsB9222, dropsTowers }, replay.source, destination);
    await checkInterrupted(job.options.signal);
    checkPlanLimits(planned.plan, destination);
    return use(planned).catch((error: unknown) => {
      throw explainSystemError(error, 'write', destination);
    });
  });
}

const CHOSEN_TYPES = 'the chosen types';

/** `--fit` chooses by a prior that releases improve, or by measuring. So its job is replayed with what it chose. */
function asReplayed(receipt: StoredReceipt, { ownRecipe }: ReplayRequest, corrections: Corrections): StoredReceipt {
  const { fit, measure: _measure, timeLimit: _timeLimit, imatrix, ...others } = receipt.options;
  if (typeof fit !== 'number' || ownRecipe === undefined) return receipt;
  const isIdle = others.to === 'mlx' && corrections.roundsMlxPlainly;
  return { ...receipt, options: { ...others, recipe: CHOSEN_TYPES, imatrix: isIdle ? undefined : imatrix } };
}

/** Reads the receipts once, to tell which input files are lost. Gives the name of a lost recipe that can be made again. */
async function findInputs({
  receipts,
  commands,
  finder,
  ownRecipe,
  record,
  warnings,
}: ReceiptReplay): Promise<string | undefined> {
  await recordedJob(receipts[0], commands, finder);
  for (const edit of receipts.slice(1)) recordedChanges(edit, finder);
  finder.settleRenamed();
  // A rule for each tensor reproduces the types, unless pruning has renamed its layers.
  const canStandIn = ownRecipe !== undefined && !record.receipts[0]?.options.pruneLayers;
  const [recipe] = [...finder.lost].find(([, kind]) => canStandIn && kind === RULES_FILE) ?? [];
  if (recipe !== undefined) {
    finder.lost.delete(recipe);
    const message = `The recipe ${recipe} was not found, so the output's own types stand in for it.`;
    warnings.add(warningIf(recipe !== CHOSEN_TYPES, 'recipe-missing', message));
  }
  finder.checkNoneLost();
  warnings.add(finder.sizeWarnings());
  return recipe;
}

async function planAndCompare(
  replay: ReceiptReplay,
  lostRecipe: string | undefined,
  scratch: string,
): Promise<Outcome> {
  const { receipts, commands, finder, gguf, ownRecipe, corrections, origin } = replay;
  let isPlanned = false;
  try {
    if (lostRecipe !== undefined && ownRecipe !== undefined) {
      fs.writeFileSync(path.join(scratch, 'types.txt'), ownRecipe);
      finder.standIn(lostRecipe, path.join(scratch, 'types.txt'));
    }
    const recorded = await recordedJob(receipts[0], commands, finder);
    const edits = receipts.slice(1).flatMap((edit) => recordedChanges(edit, finder));
    const history = { edits, setEarlier: keysSetEarlier(receipts, finder), corrections };
    return await withPlan(replay, recorded, async ({ job, plan }) => {
      isPlanned = true;
      return comparePlan({ job, plan: gguf ? await withHistory(job, plan, history, gguf) : plan }, replay, scratch);
    });
  } catch (error) {
    // An error such as too little --memory says nothing of the source.
    if (!isRefusal(error) || (isPlanned && !isFault(error))) throw error;
    const finding = differs(`The recorded job cannot be run on ${origin}: ${error.message}`);
    return { detail: `${origin} cannot be the source`, findings: [finding] };
  }
}

export async function prepareReplay(request: ReplayRequest): Promise<Replay> {
  const { target, source, inputs, record, opened, warnings } = request;
  // After edits in place, the source may be that of the first job, or a copy of the file from before an edit.
  const start = record.receipts.findIndex((each) => each.source.files[0]?.bytes === opened.firstBytes);
  const [first, ...edits] = record.receipts.slice(Math.max(0, start));
  if (!first) return () => replayManifest(request);

  const release = first.weightsmithVersion;
  const corrections = new Corrections(release);
  const receipts = [asReplayed(first, request, corrections), ...edits] as const;
  const finder = new InputFinder(inputs, [target, source], receipts);
  const replay = { ...request, origin: opened.origin, receipts, finder, corrections };
  const lostRecipe = await findInputs(replay);
  return async () => {
    const outcome = await inTemporaryFolder('verify', (scratch) => planAndCompare(replay, lostRecipe, scratch));
    if (outcome.findings.length === 0) warnings.add(corrections.warnings());
    else if (release !== packageVersion()) {
      const message = `The receipt is from release ${release}, which may have written other bytes than ${packageVersion()}.`;
      warnings.add([{ code: 'other-release', message }]);
    }
    return outcome;
  };
}
