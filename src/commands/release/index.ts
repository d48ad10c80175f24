// `release`: a folder of GGUF quants with their card, ready to upload. It makes only what the folder lacks.

import os from 'node:os';
import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { cardValuesOf } from '../../formats/gguf/general.js';
import { checkRefining } from '../../formats/gguf/importance.js';
import { inheritedFrom } from '../../formats/shared/card.js';
import { checkShardBytes } from '../../formats/target.js';
import { REPOSITORY } from '../../io/hub/reference.js';
import { statIfPresent } from '../../io/local.js';
import { asFileName, ggufFileName, modelNameOf, repositoryOf } from '../../io/model-name.js';
import { checkWritable, destinationAt } from '../../io/output/destination.js';
import { prepareCalibration } from '../../llama-cpp/calibration.js';
import { checkTemporaryRoom } from '../../llama-cpp/evaluation.js';
import type { JobPart } from '../../plan/parts.js';
import { findPreset, type Preset, presetNamed } from '../../recipes/presets.js';
import { present, type Released, uploadCommand } from '../../release/present.js';
import {
  describeQuant,
  type Quant,
  type ReleaseFacts,
  type ReleaseRecord,
  readReleaseRecord,
  storedQuants,
  usesImportances,
} from '../../release/record.js';
import { checkJobOptions, type Job, openSource, WarningLog, withJob } from '../../run/job.js';
import { settleFile } from '../../run/publishing.js';
import type { OwnOutput } from '../../run/receipt.js';
import { type WriteResult, writePlan } from '../../run/write.js';
import { matrixCopier, prepareMeasuring } from './measure.js';
import { RELEASE_OPTIONS, type ReleaseOptions, USUAL_TYPES } from './options.js';
import { keptWarnings, missingPresets, planRelease, type Request } from './plan.js';

export interface ReleaseResult extends Released {
  readonly dryRun: boolean;
  /** The types that this run makes. The other `quants` were there. */
  readonly made: readonly string[];
  /** The files of weights that it writes. */
  readonly files: WriteResult['files'];
  /** The most that `calibrate` and `eval` stage at one time. */
  readonly temporaryBytes: number;
  /** Set for a part, after which `join` publishes the quants and writes the card. */
  readonly part?: JobPart;
  readonly warnings: readonly Warning[];
}

type ReleaseJob = Job<ReleaseOptions>;

const usage = (message: string): WeightsmithError => new WeightsmithError('usage', message);

function presetsOf({ types = USUAL_TYPES }: ReleaseOptions): Preset[] {
  if (types.length === 0) throw usage('--types needs at least one type, as in --types Q4_K_M,Q8_0.');
  return [...new Set(types.map((type) => findPreset(type) ?? presetNamed(type, 'GGUF')))];
}

function checkRequest(options: ReleaseOptions): void {
  const { imatrix, calibrate, refine, part, maxShardSize } = options;
  if (imatrix !== undefined && calibrate) throw usage('Give --imatrix or --calibrate, and not both.');
  if (!calibrate) checkRefining({ refine, imatrix });
  if (maxShardSize !== undefined) checkShardBytes(maxShardSize);
  if (part && calibrate) {
    throw usage('Parts cannot share --calibrate. Run `weightsmith imatrix` once, and give every part its --imatrix.');
  }
  if (part && options.eval) {
    throw usage('Parts cannot share --eval. Once they are joined, run the command again with --eval and no parts.');
  }
  for (const [flag, id] of [
    ['--base-model', options.baseModel],
    ['--repo-id', options.repoId],
  ]) {
    if (id && !REPOSITORY.test(id)) throw usage(`${flag} takes a repository such as owner/name, not "${id}".`);
  }
}

/** What an earlier run was told still holds. */
async function factsOf(
  job: ReleaseJob,
  source: string,
  checkpoint: Checkpoint,
  earlier?: ReleaseRecord,
): Promise<ReleaseFacts> {
  const { options, warnings } = job;
  const baseModel = options.baseModel ?? earlier?.facts.baseModel ?? repositoryOf(source);
  const message = 'The card names no base model, since SRC is not from the Hub. Pass --base-model OWNER/NAME.';
  warnings.add(warningIf(!baseModel, 'model-card', message));
  return {
    name: options.name ? asFileName(options.name) : (earlier?.facts.name ?? modelNameOf(source)),
    baseModel,
    repoId: options.repoId ?? earlier?.facts.repoId,
    inherited: inheritedFrom(await cardValuesOf(checkpoint)),
  };
}

function plannedQuant({ request, names, summary }: OwnOutput, written: WriteResult['files']): Quant {
  const { type = '', imatrix, mmproj } = request.options as Record<string, string | undefined>;
  const files = written.filter(({ name }) => names.includes(name) && name !== mmproj);
  return {
    type: type.toUpperCase(),
    files: files.map(({ name, bytes }) => ({ name, bytes })),
    bytes: summary.bytes,
    bitsPerWeight: summary.bitsPerWeight,
    imatrix: usesImportances(files.flatMap(({ tensors }) => tensors)) ? imatrix : undefined,
  };
}

interface Made {
  readonly quants: readonly Quant[];
  readonly files: WriteResult['files'];
  readonly temporaryBytes: number;
}

/** Writes the quants, with all that can be refused coming before the matrix is made or copied. */
async function makeQuants(
  job: ReleaseJob,
  request: Request,
  presets: readonly Preset[],
  facts: ReleaseFacts,
): Promise<Made> {
  const { options, inputs } = job;
  const { checkpoint, location, name } = request;
  const { dryRun, signal } = options;
  const calibrated = path.join(location, ggufFileName(name, 'imatrix'));
  const isUncalibrated = options.calibrate && !statIfPresent(calibrated);
  const calibration = isUncalibrated ? await prepareCalibration(job, checkpoint, '--calibrate') : undefined;

  /** Without a matrix that is still to be made, the plan is good only for its sizes. */
  async function write(run: ReleaseJob, imatrix: string | undefined, copies = false): Promise<Made> {
    const matrix = await inputs.importanceMatrix(imatrix);
    const copy = matrix && copies ? await matrixCopier(matrix.source, location) : undefined;
    const guidance = { rules: undefined, matrix, signal, dryRun: dryRun || (calibration && !matrix) };
    const { plan, outputs } = await planRelease(request, presets, guidance);
    const warnings = plan.warnings.filter(({ code }) => !calibration || code !== 'imatrix-required');
    const destination = destinationAt(location, 'folder');
    const recorded = { command: 'release', options: { outputs: outputs.map((output) => output.request.options) } };
    const writing = { ...run, checkpoint, destination, request: recorded, importanceFile: matrix?.source };
    const { files } = await writePlan({ ...writing, outputs, card: facts, beforeWriting: copy }, { ...plan, warnings });
    const quants = outputs.map((output) => plannedQuant(output, files));
    return { quants, files, temporaryBytes: calibration?.temporaryBytes ?? 0 };
  }

  if (!calibration) return write(job, options.calibrate ? calibrated : options.imatrix, !options.calibrate);
  if (dryRun) return write(job, undefined);
  const rehearsal = { ...job, options: { ...options, dryRun: true }, warnings: new WarningLog(undefined) };
  await write(rehearsal, undefined);
  const shortage = rehearsal.warnings.all.find(({ code }) => code === 'disk-full');
  if (shortage) throw new WeightsmithError('disk-full', shortage.message);
  await calibration.run(calibrated);
  return write(job, calibrated);
}

async function run(
  job: ReleaseJob,
  source: string,
  location: string,
  presets: readonly Preset[],
): Promise<ReleaseResult> {
  const { options, inputs, warnings } = job;
  const { dryRun = false, part } = options;
  checkWritable(destinationAt(location, 'folder').folder, location);
  const checkpoint = await openSource(job, source);
  const earlier = statIfPresent(location) && (await readReleaseRecord(await inputs.location(location)));
  const facts = await factsOf(job, source, checkpoint, earlier);
  for (const { name } of part ? [] : presets) {
    await settleFile(destinationAt(path.join(location, ggufFileName(facts.name, name)), 'file'), options, warnings);
  }
  const stored = statIfPresent(location)
    ? await storedQuants((await inputs.location(location)).folder, facts.name, earlier?.measurements)
    : [];
  const request = { checkpoint, location, name: facts.name, stored, options };
  const missing = missingPresets(presets, request);
  const kept = stored.filter(({ type, state }) => state === 'whole' && !missing.some(({ name }) => name === type));
  warnings.add(keptWarnings(kept, request));
  if (part && missing.length === 0)
    throw usage(`${location} has all of these types already, so parts have nothing to do.`);

  const measuring = options.eval ? await prepareMeasuring(job, checkpoint, location) : undefined;
  if (measuring && !dryRun) checkTemporaryRoom(`--eval, in ${os.tmpdir()},`, measuring.temporaryBytes);
  const made = missing.length > 0 ? await makeQuants(job, request, missing, facts) : undefined;
  const result = {
    dryRun,
    made: missing.map(({ name }) => name),
    quants: [...kept.map(describeQuant), ...(made?.quants ?? [])].sort((a, b) => a.bytes - b.bytes),
    upload: uploadCommand(facts, location),
    files: made?.files ?? [],
    temporaryBytes: Math.max(made?.temporaryBytes ?? 0, measuring?.temporaryBytes ?? 0),
    part,
    warnings: warnings.all,
  };
  if (dryRun || part) return result;
  // The folder is a whole release before the long measuring begins. What there is to say of its card is said once.
  const released = await present(measuring ? { inputs, warnings: new WarningLog(undefined) } : job, location, facts);
  return { ...result, ...(measuring ? await present(job, location, facts, await measuring.run()) : released) };
}

/**
 * Makes a folder of GGUF quants from one read of a model, with a model card. Run again, it makes only what is missing.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 */
export async function release(source: string, folder: string, options: ReleaseOptions = {}): Promise<ReleaseResult> {
  checkJobOptions(options, RELEASE_OPTIONS);
  const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== null)) as ReleaseOptions;
  checkRequest(given);
  const presets = presetsOf(given);
  return withJob(given, (job) => run(job, source, folder, presets));
}
