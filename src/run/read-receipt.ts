// Finds a model's receipt or a cast's manifest, and reads it as the list of files that it vouches for.
import type { z } from 'zod';
import { allShards, isHidden } from '../checkpoint/choose-files.js';
import { RUNTIME_NAME } from '../checkpoint/side-files.js';
import { WeightsmithError } from '../errors.js';
import { FOLDER_RECEIPT, RECEIPT_SUFFIX } from '../io/output/destination.js';
import { type Folder, type Location, readJsonRecord, readWhole, type Source, staysInFolder } from '../io/source.js';
import { CONFIG_NAME } from '../text/config.js';
import { decodeText } from '../text/decode.js';
import { isJsonObject, type JsonObject } from '../text/json.js';
import type { StoredReceipt } from './receipt-schema.js';

export type RecordedTensor = StoredReceipt['files'][number]['tensors'][number];

/** A manifest knows less of a file than a receipt does. */
export interface RecordedFile {
  readonly name: string;
  readonly bytes?: number;
  readonly sha256?: string;
  readonly tensors: readonly RecordedTensor[];
}

export interface OutputRecord {
  /** The receipt's or the manifest's own. */
  readonly name: string;
  readonly files: readonly RecordedFile[];
  /** The oldest first. Each later one is of an edit in place. A manifest has none. */
  readonly receipts: readonly StoredReceipt[];
  /** A manifest has hashes of these. */
  readonly sourceFiles: readonly RecordedFile[];
}

/** Far above the experts of one layer. It keeps a wrong receipt from taking the memory. */
const MAX_SLICES = 1_000_000;

function badRecord({ location }: Source, fault: string): WeightsmithError {
  return new WeightsmithError('bad-receipt', `${location} is damaged: ${fault}. Download or copy it again.`);
}

function parsed<Shape>(
  schema: z.ZodType<Shape>,
  json: unknown,
  source: Source,
  within: readonly PropertyKey[] = [],
): Shape {
  const result = schema.safeParse(json);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw badRecord(source, `it has a bad ${[...within, ...(issue?.path ?? [])].join('.')} (${issue?.message})`);
}

function checkFile({ name, bytes = 0, tensors }: RecordedFile, source: Source): void {
  if (!staysInFolder(name)) throw badRecord(source, `${JSON.stringify(name)} is not a file within its folder`);
  let allSlices = 0;
  for (const tensor of tensors) {
    const { stride, shape } = tensor;
    const slices = stride === undefined ? 1 : (shape[0] ?? 1);
    const end = tensor.offset + (slices - 1) * (stride ?? 0) + tensor.bytes / slices;
    allSlices += stride === undefined ? 0 : slices;
    if (!Number.isInteger(end) || end > bytes || allSlices > MAX_SLICES) {
      throw badRecord(source, `tensor ${tensor.name} does not fit in ${name}`);
    }
  }
}

/** Loaded late, as the library of schemas is slow to load. */
const loadSchemas = () => import('./receipt-schema.js');

async function parseReceipt(json: JsonObject, source: Source): Promise<StoredReceipt> {
  const { FORMAT_VERSION, receiptSchema, tensorSchema } = await loadSchemas();
  const { format, formatVersion } = json;
  if (format === 'weightsmith-receipt' && typeof formatVersion === 'number' && formatVersion > FORMAT_VERSION) {
    const found = `${source.location} has format version ${formatVersion}, and this release reads up to ${FORMAT_VERSION}`;
    throw new WeightsmithError('unsupported', `${found}. Upgrade weightsmith.`);
  }
  // A schema copies what it checks, so the tensors are checked one by one and stay as they were read.
  const files: unknown[] = Array.isArray(json.files) ? json.files : [];
  const lists = files.map((file): unknown[] | undefined =>
    isJsonObject(file) && Array.isArray(file.tensors) ? file.tensors : undefined,
  );
  const bare = files.map((file, index) => (lists[index] ? { ...(file as JsonObject), tensors: [] } : file));
  const receipt = parsed(receiptSchema, files.length > 0 ? { ...json, files: bare } : json, source);
  for (const [index, file] of receipt.files.entries()) {
    const tensors = lists[index] ?? [];
    for (const [at, tensor] of tensors.entries()) parsed(tensorSchema, tensor, source, ['files', index, 'tensors', at]);
    file.tensors = tensors as RecordedTensor[];
    checkFile(file, source);
  }
  return receipt;
}

/** An edit rewrites only the first shard of a split GGUF. Files that were renamed with their receipt follow its name. */
function filesOf(receipts: readonly StoredReceipt[], receiptName: string): RecordedFile[] {
  const files: RecordedFile[] = [];
  for (const receipt of receipts) {
    for (const [index, file] of receipt.files.entries()) files[index] = file;
  }
  if (receiptName === FOLDER_RECEIPT || !receiptName.endsWith(RECEIPT_SUFFIX)) return files;
  const first = receiptName.slice(0, -RECEIPT_SUFFIX.length);
  const names = allShards(first) ?? [first];
  return files.map((file, index) => ({ ...file, name: names[index] ?? file.name }));
}

export async function readReceipt(source: Source): Promise<OutputRecord> {
  const receipts: StoredReceipt[] = [];
  let json: JsonObject | undefined = await readJsonRecord(source);
  while (json) {
    const receipt = await parseReceipt(json, source);
    receipts.unshift(receipt);
    json = receipt.previous;
  }
  return { name: source.name, files: filesOf(receipts, source.name), receipts, sourceFiles: [] };
}

/** A manifest gives the sizes that side files had in the source. A cast patches some, and a model card is rewritten. */
function keepsItsSize(name: string): boolean {
  const base = name.split('/').at(-1) ?? name;
  return ![CONFIG_NAME, RUNTIME_NAME, 'README.md'].includes(base) && !base.endsWith('.index.json');
}

async function readCastManifest(source: Source): Promise<OutputRecord> {
  const { manifestSchema } = await loadSchemas();
  const manifest = parsed(manifestSchema, await readJsonRecord(source), source);
  const hashed = (side: 'output' | 'source'): RecordedFile[] =>
    manifest.safetensors.map((file) => ({
      name: file.name,
      bytes: file[`${side}_size_bytes`],
      sha256: file[`${side}_sha256`],
      tensors: [],
    }));
  const copied = manifest.files_copied.map(({ name, size_bytes: bytes }) => ({
    name,
    bytes: keepsItsSize(name) ? (bytes ?? undefined) : undefined,
    tensors: [],
  }));
  const files = [...hashed('output'), ...copied];
  for (const file of files) checkFile(file, source);
  return { name: source.name, files, receipts: [], sourceFiles: hashed('source') };
}

const MTPLX_MANIFEST = 'MTPLX_FP16_CONVERSION_MANIFEST.json';
export const MANIFESTS = [MTPLX_MANIFEST, 'conversion_manifest.json'];

export interface Target extends Location {
  /** Set where the user named a receipt or a manifest, instead of its model. */
  readonly recordName?: string;
}

export function targetOf({ folder, file }: Location): Target {
  if (file === undefined) return { folder };
  if (file === FOLDER_RECEIPT || MANIFESTS.includes(file)) return { folder, recordName: file };
  if (!file.endsWith(RECEIPT_SUFFIX)) return { folder, file };
  return { folder, file: file.slice(0, -RECEIPT_SUFFIX.length), recordName: file };
}

/** Other tools use the plain name too, for other things. */
async function isOfACast(source: Source): Promise<boolean> {
  return source.name === MTPLX_MANIFEST || decodeText(await readWhole(source)).includes('"output_sha256"');
}

/** `firstFile` is the model's first weight file, where that is known. */
function candidates({ folder, file, recordName }: Target, firstFile: string | undefined): string[] {
  if (recordName !== undefined) return [recordName];
  const beside = (name: string): string => name + RECEIPT_SUFFIX;
  const ofFolder = [FOLDER_RECEIPT, ...MANIFESTS];
  if (file !== undefined) return [beside(file), ...(allShards(file)?.slice(0, 1).map(beside) ?? []), ...ofFolder];
  if (firstFile !== undefined) return [...ofFolder, beside(firstFile)];
  const receipts = folder.names?.filter((name) => name.endsWith(RECEIPT_SUFFIX) && !isHidden(name)) ?? [];
  return receipts.length === 1 ? [...ofFolder, ...receipts] : ofFolder;
}

export async function findRecordFile(target: Target, firstFile?: string): Promise<Source | undefined> {
  for (const name of candidates(target, firstFile)) {
    // Listing the folder of a named file could take long, or be forbidden.
    if (target.file === undefined && target.folder.names?.includes(name) === false) continue;
    const source = await target.folder.open(name);
    if (source && (!MANIFESTS.includes(name) || (await isOfACast(source)))) return source;
  }
  return undefined;
}

export function readRecord(source: Source): Promise<OutputRecord> {
  return MANIFESTS.includes(source.name) ? readCastManifest(source) : readReceipt(source);
}

export const isOfFolder = ({ name }: Pick<OutputRecord, 'name'>): boolean =>
  name === FOLDER_RECEIPT || MANIFESTS.includes(name);

/** For a file that has no receipt of its own, such as a projector: the latest beside it that lists it. */
export async function findCompanionRecord(folder: Folder, file: string): Promise<OutputRecord | undefined> {
  const names = folder.names?.filter((name) => name.endsWith(RECEIPT_SUFFIX) && !isHidden(name)) ?? [];
  const records: OutputRecord[] = [];
  for (const name of names) {
    const source = await folder.open(name);
    // Another model's damaged receipt says nothing of this file.
    const record = source && (await readReceipt(source).catch(() => undefined));
    if (record?.files.some((each) => each.name === file)) records.push(record);
  }
  const dateOf = ({ receipts }: OutputRecord): number => Date.parse(receipts[0]?.createdAt ?? '');
  return records.sort((a, b) => dateOf(b) - dateOf(a))[0];
}
