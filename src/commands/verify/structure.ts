// Checks the weight files and their index, and the tensors against the tensor map of their architecture.
// Where the model does not open, each file is judged by itself.

import { type Checkpoint, locationOf, type WeightFile } from '../../checkpoint/checkpoint.js';
import { chooseFiles } from '../../checkpoint/choose-files.js';
import type { Model } from '../../checkpoint/model.js';
import { checkIndex } from '../../checkpoint/shards.js';
import { notWeights, sniff } from '../../checkpoint/sniff.js';
import { translate } from '../../checkpoint/translate.js';
import { isRefusal, WeightsmithError } from '../../errors.js';
import { allExaminers, examinerOf, openCheckpoint } from '../../formats/index.js';
import type { Examiner, ExpectedFiles, HeaderReader, MatchedTensors } from '../../formats/shared/examine.js';
import {
  doesNotOpen,
  type Finding,
  faultsFoundBy,
  findingOf,
  isFault,
  missingFile,
  type Outcome,
  skipped,
} from '../../formats/shared/examine-findings.js';
import { type Folder, type Location, mapInBatches, type Source } from '../../io/source.js';
import type { WarningLog } from '../../run/job.js';
import { findRecordFile, type Target } from '../../run/read-receipt.js';
import { CONFIG_NAME } from '../../text/config.js';
import { lfsPointerError } from '../../text/decode.js';
import { counted, formatBytes, listSome } from '../../text/phrases.js';

export interface Survey extends Outcome, Target {
  /** That of the format which the model has, or seems to have. */
  readonly examiner: Examiner;
  /** Set if the model opens as a whole. */
  readonly checkpoint?: Checkpoint;
  /** The weight files that it should have, as far as can be told. */
  readonly names: readonly string[];
  /** Those whose headers are sound. */
  readonly files: readonly WeightFile[];
}

/** A file of such a name is damaged if it is in no format that is read. */
const MODEL_FILE = /\.(safetensors|gguf|index\.json)$|^pytorch_model.*\.bin$/i;

/** By its content, whichever format its name suggests. */
async function readHeader(source: Source): ReturnType<HeaderReader> {
  const kind = await sniff(source);
  if (kind === 'lfs-pointer') throw lfsPointerError([source.location]);
  const read = (await allExaminers()).map(({ headerReaders }) => headerReaders[kind]).find(Boolean);
  if (!read) throw notWeights(source, kind);
  return read(source);
}

async function judge(folder: Folder, name: string, { readers }: ExpectedFiles): Promise<WeightFile | Finding> {
  const source = await folder.open(name);
  if (!source) return missingFile(folder, name, 'missing-shard');
  try {
    const { tensors } = await (readers?.get(name) ?? readHeader)(source);
    return { source, tensors };
  } catch (error) {
    return findingOf(error, { file: name });
  }
}

function indexFindings({ index }: ExpectedFiles, files: readonly WeightFile[]): Finding[] {
  if (!index) return [];
  const sound = new Set(files.map(({ source }) => source.name));
  const shardOf = new Map([...index.shardOf].filter(([, shard]) => sound.has(shard)));
  return faultsFoundBy(() => checkIndex(index.file, shardOf, files), { file: index.file.name });
}

/** Where not even the first file can be told or opened, none is expected. */
async function expectedFiles({ folder, file }: Location): Promise<ExpectedFiles & { examiner: Examiner }> {
  const examiners = await allExaminers();
  const examinerOfFile = (name: string) => examiners.find((each) => each.claimsFile(name)) as Examiner;
  try {
    const chosen = file === undefined ? await chooseFiles(folder) : [file];
    const [first = ''] = chosen;
    await folder.open(first);
    const examiner = examinerOfFile(first);
    return { examiner, ...(await examiner.expectedFiles(folder, chosen)) };
  } catch (error) {
    if (isRefusal(error)) return { examiner: examinerOfFile(''), names: [] };
    throw error;
  }
}

async function surveyDamage(location: Target, first: Finding): Promise<Survey> {
  const { examiner, ...expected } = await expectedFiles(location);
  const judged = await mapInBatches(expected.names, (name) => judge(location.folder, name, expected));
  const files = judged.filter((each) => 'source' in each);
  const faults = judged.filter((each) => 'code' in each);
  const findings = faults.length > 0 ? [...faults, ...indexFindings(expected, files)] : [first];
  const sound = `${files.length} of ${counted(judged.length, 'weight file')} sound`;
  const detail = judged.length > 0 ? sound : doesNotOpen.detail;
  return { ...location, examiner, names: expected.names, files, findings, detail };
}

/** Without a receipt, some errors rather say that the path names no single model. */
async function isDamage({ code }: WeightsmithError, { folder, file }: Location): Promise<boolean> {
  if (code === 'not-found') return file === undefined && (await folder.open(CONFIG_NAME)) !== undefined;
  if (file === undefined || MODEL_FILE.test(file)) return code !== 'ambiguous-source';
  return !['unknown-format', 'bad-index', 'bad-json'].includes(code);
}

export async function surveyFiles(location: Target): Promise<Survey> {
  try {
    const checkpoint = await openCheckpoint(location);
    const examiner = await examinerOf(checkpoint);
    await examiner.checkComplete?.(checkpoint);
    const { files } = checkpoint;
    const tensors = files.reduce((sum, file) => sum + file.tensors.length, 0);
    const bytes = files.reduce((sum, { source }) => sum + source.size, 0);
    const detail = `${counted(tensors, 'tensor')} in ${counted(files.length, 'weight file')} of ${formatBytes(bytes)}`;
    const names = files.map(({ source }) => source.name);
    return { ...location, examiner, checkpoint, files, names, findings: [], detail };
  } catch (error) {
    if (!isFault(error) || !((await isDamage(error, location)) || (await findRecordFile(location)))) throw error;
    return surveyDamage(location, findingOf(error));
  }
}

interface TensorsOutcome extends Outcome {
  readonly model?: Model;
}

const REMEDY = 'Check that the download is complete, and that the config belongs to these weights.';

function shapeFindings(model: Model): Finding[] {
  const findings = model.matches.flatMap((match) => {
    const [weight, another] = match.weights;
    const place = { file: weight?.source.name, tensor: another ? undefined : weight?.name };
    return faultsFoundBy(() => translate({ ...model, matches: [match] }, 'hf', { splitExperts: true }), place);
  });
  // A fused tensor serves several rules.
  return [...new Map(findings.map((finding) => [finding.message, finding])).values()];
}

function againstTensorMap(checkpoint: Checkpoint, matched: MatchedTensors, warnings: WarningLog): TensorsOutcome {
  const { model, missing, unexpected } = matched;
  const { label, text } = model.architecture;

  const about = (code: string, tensor: string, fault: string): Finding => ({
    code,
    message: `${locationOf(checkpoint)} ${fault}. ${REMEDY}`,
    tensor,
  });
  // More layers or experts than the config counts are a fault. Anything else may be a head for another task.
  const patternOf = (name: string): string => name.replace(/\d+/g, '*');
  const known = new Set(model.matches.flatMap(({ weights }) => weights.map(({ name }) => patternOf(name))));
  const surplus = new Set(unexpected.filter((name) => known.has(patternOf(name))));
  const strangers = unexpected.filter((name) => !surplus.has(name));
  if (strangers.length > 0) {
    const message = `The table of ${label} does not know ${listSome(strangers)}, whose shapes are not checked.`;
    warnings.add([{ code: 'unexpected-tensor', message }]);
  }
  const otherRows = model.warnings.find(({ code }) => code === 'vocabulary-size');
  warnings.add(model.warnings.filter((warning) => warning !== otherRows && !missing.includes(text.head?.name ?? '')));
  const findings = [
    ...missing.map((name) => about('missing-tensor', name, `lacks ${name}, which this ${label} model needs`)),
    ...[...surplus].map((name) => about('unexpected-tensor', name, `has ${name}, beyond what its settings count`)),
    ...shapeFindings(model),
    ...(otherRows ? [{ code: 'vocabulary-size', message: otherRows.message.replace('The rows count.', REMEDY) }] : []),
  ];
  const count = new Set(model.matches.flatMap(({ weights }) => weights)).size;
  return { model, findings, detail: `the names and shapes of ${counted(count, 'weight')}, as ${label} needs them` };
}

function checkLayout(checkpoint: Checkpoint, examiner: Examiner, warnings: WarningLog): TensorsOutcome {
  if (checkpoint.weights.size === 0) return skipped('there are none');
  const own = examiner.checkOwnLayout?.(checkpoint);
  if (own) return own;
  try {
    const matched = examiner.matchTensors(checkpoint);
    return typeof matched === 'string' ? skipped(matched) : againstTensorMap(checkpoint, matched, warnings);
  } catch (error) {
    if (error instanceof WeightsmithError && error.code === 'unsupported') return skipped(error.message);
    return { detail: 'the settings do not fit the architecture', findings: [findingOf(error)] };
  }
}

export function checkTensors({ checkpoint, examiner }: Survey, warnings: WarningLog): TensorsOutcome {
  if (!checkpoint) return doesNotOpen;
  const outcome = checkLayout(checkpoint, examiner, warnings);
  return { ...outcome, findings: [...outcome.findings, ...(examiner.typeFindings?.(checkpoint) ?? [])] };
}
