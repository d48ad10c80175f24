// The weight files and their index. Where the model does not open, each file is judged by itself.

import type { Checkpoint, WeightFile } from '../../checkpoint/checkpoint.js';
import { chooseFiles } from '../../checkpoint/choose-files.js';
import { checkIndex } from '../../checkpoint/shards.js';
import { notWeights, sniff } from '../../checkpoint/sniff.js';
import { WeightsmithError } from '../../errors.js';
import { allExaminers, examinerOf, openCheckpoint } from '../../formats/index.js';
import type { Examiner, ExpectedFiles, HeaderReader } from '../../formats/shared/examine.js';
import {
  doesNotOpen,
  type Finding,
  findingOf,
  isFault,
  missingFile,
  type Outcome,
} from '../../formats/shared/examine-findings.js';
import { type Folder, type Location, mapInBatches, type Source } from '../../io/source.js';
import { CONFIG_NAME } from '../../text/config.js';
import { lfsPointerError } from '../../text/decode.js';
import { counted, formatBytes } from '../../text/phrases.js';

export interface Survey extends Outcome {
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
  try {
    checkIndex(index.file, new Map([...index.shardOf].filter(([, shard]) => sound.has(shard))), files);
    return [];
  } catch (error) {
    return [findingOf(error, { file: index.file.name })];
  }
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
    if (error instanceof WeightsmithError && error.exitCode === 2) return { examiner: examinerOfFile(''), names: [] };
    throw error;
  }
}

async function surveyDamage(location: Location, first: Finding): Promise<Survey> {
  const { examiner, ...expected } = await expectedFiles(location);
  const judged = await mapInBatches(expected.names, (name) => judge(location.folder, name, expected));
  const files = judged.filter((each) => 'source' in each);
  const faults = judged.filter((each) => 'code' in each);
  const findings = faults.length > 0 ? [...faults, ...indexFindings(expected, files)] : [first];
  const sound = `${files.length} of ${counted(judged.length, 'weight file')} sound`;
  return { examiner, names: expected.names, files, findings, detail: judged.length > 0 ? sound : doesNotOpen.detail };
}

/** Without a receipt, some errors rather say that the path names no single model. */
async function isDamage({ code }: WeightsmithError, { folder, file }: Location): Promise<boolean> {
  if (code === 'not-found') return file === undefined && (await folder.open(CONFIG_NAME)) !== undefined;
  if (file === undefined || MODEL_FILE.test(file)) return code !== 'ambiguous-source';
  return !['unknown-format', 'bad-index', 'bad-json'].includes(code);
}

export async function surveyFiles(location: Location, hasReceipt: () => Promise<boolean>): Promise<Survey> {
  try {
    const checkpoint = await openCheckpoint(location);
    const examiner = await examinerOf(checkpoint);
    await examiner.checkComplete?.(checkpoint);
    const { files } = checkpoint;
    const tensors = files.reduce((sum, file) => sum + file.tensors.length, 0);
    const bytes = files.reduce((sum, { source }) => sum + source.size, 0);
    const detail = `${counted(tensors, 'tensor')} in ${counted(files.length, 'weight file')} of ${formatBytes(bytes)}`;
    return { examiner, checkpoint, files, names: files.map(({ source }) => source.name), findings: [], detail };
  } catch (error) {
    if (!isFault(error) || !((await isDamage(error, location)) || (await hasReceipt()))) throw error;
    return surveyDamage(location, findingOf(error));
  }
}
