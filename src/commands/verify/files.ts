// The weight files and their index. Where the model does not open, each file is judged by itself.

import type { Checkpoint, WeightFile } from '../../checkpoint/checkpoint.js';
import { allShards, chooseFiles } from '../../checkpoint/choose-files.js';
import { checkIndex, openShards } from '../../checkpoint/shards.js';
import { notWeights, sniff } from '../../checkpoint/sniff.js';
import { BLOB_NAME, MANIFEST_NAME } from '../../containers/flat.js';
import { readGguf } from '../../containers/gguf/read.js';
import { readSafetensors, readShardIndex, type ShardIndex } from '../../containers/safetensors.js';
import { WeightsmithError } from '../../errors.js';
import { packReaders, type Readers } from '../../formats/flash-moe/examine.js';
import { openCheckpoint } from '../../formats/index.js';
import { type Finding, findingOf, isFault, missingFile, type Outcome } from '../../formats/shared/examine.js';
import { type Folder, type Location, mapInBatches, type Source } from '../../io/source.js';
import { CONFIG_NAME } from '../../text/config.js';
import { lfsPointerError } from '../../text/decode.js';
import { counted, formatBytes } from '../../text/phrases.js';

export interface Survey extends Outcome {
  /** Set if the model opens as a whole. */
  readonly checkpoint?: Checkpoint;
  /** The weight files that it should have, as far as can be told. */
  readonly names: readonly string[];
  /** Those whose headers are sound. */
  readonly files: readonly WeightFile[];
}

interface Expected {
  readonly names: readonly string[];
  /** For files that cannot be told by their content. */
  readonly readers?: Readers;
  readonly index?: { readonly file: Source; readonly shardOf: ShardIndex };
}

/** A file of such a name is damaged if it is in no format that is read. */
const MODEL_FILE = /\.(safetensors|gguf|index\.json)$|^pytorch_model.*\.bin$/i;

async function expectedFiles({ folder, file }: Location): Promise<Expected> {
  const chosen = file === undefined ? await chooseFiles(folder) : [file];
  const [first = ''] = chosen;
  if (first === MANIFEST_NAME || first === BLOB_NAME) {
    const readers = await packReaders(folder);
    return { names: [...readers.keys()], readers };
  }
  const source = await folder.open(first);
  if (!source || !/\.json$/i.test(first)) return { names: (/\.gguf$/i.test(first) && allShards(first)) || chosen };
  const shardOf = await readShardIndex(source);
  return { names: [...new Set(shardOf.values())].sort(), index: { file: source, shardOf } };
}

async function readHeader(source: Source): Promise<WeightFile> {
  const kind = await sniff(source);
  if (kind === 'lfs-pointer') throw lfsPointerError([source.location]);
  if (kind === 'gguf') return { source, tensors: (await readGguf(source)).tensors };
  if (kind === 'safetensors') return { source, tensors: (await readSafetensors(source)).tensors };
  if (kind !== 'pytorch') throw notWeights(source, kind);
  const { readTorch } = await import('../../containers/torch/read.js');
  return { source, tensors: (await readTorch(source)).tensors };
}

async function judge(folder: Folder, name: string, { readers }: Expected): Promise<WeightFile | Finding> {
  const source = await folder.open(name);
  if (!source) return missingFile(folder, name, 'missing-shard');
  try {
    return await (readers?.get(name) ?? readHeader)(source);
  } catch (error) {
    return findingOf(error, { file: name });
  }
}

function indexFindings({ index }: Expected, files: readonly WeightFile[]): Finding[] {
  if (!index) return [];
  const sound = new Set(files.map(({ source }) => source.name));
  try {
    checkIndex(index.file, new Map([...index.shardOf].filter(([, shard]) => sound.has(shard))), files);
    return [];
  } catch (error) {
    return [findingOf(error, { file: index.file.name })];
  }
}

async function surveyDamage(location: Location, first: Finding): Promise<Survey> {
  const expected = await expectedFiles(location).catch((error: unknown): Expected => {
    if (error instanceof WeightsmithError && error.exitCode === 2) return { names: [] };
    throw error;
  });
  const judged = await mapInBatches(expected.names, (name) => judge(location.folder, name, expected));
  const files = judged.filter((each) => 'source' in each);
  const faults = judged.filter((each) => 'code' in each);
  const findings = faults.length > 0 ? [...faults, ...indexFindings(expected, files)] : [first];
  const sound = `${files.length} of ${counted(judged.length, 'weight file')} sound`;
  return { names: expected.names, files, findings, detail: judged.length > 0 ? sound : 'the model does not open' };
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
    const { files, warnings } = checkpoint;
    // A pack that lost its first layer opens as one without experts.
    if (warnings.some(({ code }) => code === 'no-experts')) {
      await openShards(location.folder, [...(await packReaders(location.folder)).keys()]);
    }
    const tensors = files.reduce((sum, file) => sum + file.tensors.length, 0);
    const bytes = files.reduce((sum, { source }) => sum + source.size, 0);
    const detail = `${counted(tensors, 'tensor')} in ${counted(files.length, 'weight file')} of ${formatBytes(bytes)}`;
    return { checkpoint, files, names: files.map(({ source }) => source.name), findings: [], detail };
  } catch (error) {
    if (!isFault(error) || !((await isDamage(error, location)) || (await hasReceipt()))) throw error;
    return surveyDamage(location, findingOf(error));
  }
}
