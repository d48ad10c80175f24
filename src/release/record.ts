// A release's folder as it stands: its quants, which their receipts tell of, and its own record of all else.

import { allShards } from '../checkpoint/choose-files.js';
import { WeightsmithError } from '../errors.js';
import type { CardFacts } from '../formats/shared/card.js';
import { RECEIPT_SUFFIX } from '../io/output/destination.js';
import { type Folder, type Location, mapInBatches, readJsonRecord } from '../io/source.js';
import type { Quality } from '../llama-cpp/perplexity.js';
import { quantTypeOf } from '../quant/index.js';
import { readReceipt } from '../run/read-receipt.js';
import type { StoredReceipt } from '../run/receipt-schema.js';
import { summarize } from '../run/summary.js';

export const RECORD_NAME = 'weightsmith.release.json';
export const RECORD_FORMAT = { format: 'weightsmith-release', formatVersion: 1 } as const;

export interface ReleaseFacts extends CardFacts {
  /** The repository that the folder is meant for. */
  readonly repoId?: string;
}

export interface Measurements {
  /** The name of the text. */
  readonly text: string;
  readonly tokens: number;
  /** By the SHA-256 of a quant's first file, so that no figure outlives the file that it is of. */
  readonly qualities: Readonly<Record<string, Quality>>;
}

export interface ReleaseRecord {
  readonly facts: ReleaseFacts;
  readonly measurements?: Measurements;
  /** By name, the SHA-256 of the card and its kin as they were last written. */
  readonly written: Readonly<Record<string, string>>;
}

/** Undefined for a folder that is no release. */
export async function readReleaseRecord({ folder, file }: Location): Promise<ReleaseRecord | undefined> {
  const source = file === undefined && folder.names?.includes(RECORD_NAME) ? await folder.open(RECORD_NAME) : undefined;
  if (!source) return undefined;
  const { recordSchema } = await import('./record-schema.js');
  const { data, error } = recordSchema.safeParse(await readJsonRecord(source));
  if (data) return data;
  const found = `${source.location} is damaged, or of a later weightsmith (at ${error.issues[0]?.path.join('.')}).`;
  throw new WeightsmithError('bad-receipt', `${found} Delete it, and run \`weightsmith release\` again.`);
}

interface SizedFile {
  readonly name: string;
  readonly bytes: number;
}

export interface Quant {
  /** In capitals. */
  readonly type: string;
  /** Its shards, of which there is usually one. */
  readonly files: readonly SizedFile[];
  readonly bytes: number;
  readonly bitsPerWeight: number;
  /** The name of the importance matrix that it was made with. */
  readonly imatrix?: string;
  readonly quality?: Quality;
}

export interface StoredQuant extends Quant {
  /** Of its first file. */
  readonly sha256: string;
  readonly receipt: StoredReceipt;
  /** Whether a matrix would change any of its tensors, and whether the refined search has. */
  readonly isWeighable: boolean;
  readonly isRefined: boolean;
  readonly projector?: SizedFile;
  /** Of the files that its receipt lists: all are there, some are gone, or one has another size. */
  readonly state: 'whole' | 'lacking' | 'changed';
}

export const usesImportances = (tensors: readonly { readonly dtype: string }[]): boolean =>
  tensors.some(({ dtype }) => (quantTypeOf(dtype)?.importance ?? 'ignored') !== 'ignored');

async function storedQuant(folder: Folder, receiptName: string, measurements?: Measurements): Promise<StoredQuant[]> {
  const source = await folder.open(receiptName);
  const listing = source && (await readReceipt(source).catch(() => undefined));
  const [receipt] = listing?.receipts ?? [];
  const { type, imatrix } = receipt?.options ?? {};
  if (!listing || !receipt || typeof type !== 'string' || !/^\w+$/.test(type)) return [];
  const listed = listing.files.map(({ name, bytes = 0 }) => ({ name, bytes }));
  const sizes = await mapInBatches(listed, async ({ name }) => (await folder.open(name))?.size);
  const isChanged = listed.some(({ bytes }, index) => (sizes[index] ?? bytes) !== bytes);
  const shards = allShards(listed[0]?.name ?? '')?.length ?? 1;
  const files = listed.slice(0, shards);
  const tensors = listing.files.slice(0, shards).flatMap((file) => file.tensors);
  const { bytes, bitsPerWeight } = summarize(tensors, files);
  const isWeighable = usesImportances(tensors);
  const sha256 = listing.files[0]?.sha256 ?? '';
  return [
    {
      type: type.toUpperCase(),
      files,
      bytes,
      bitsPerWeight,
      imatrix: typeof imatrix === 'string' && isWeighable ? imatrix : undefined,
      quality: measurements?.qualities[sha256],
      sha256,
      receipt,
      isWeighable,
      isRefined: receipt.files.some((file) => file.tensors.some(({ refined }) => refined)),
      projector: listed.slice(shards).find(({ name }) => name.endsWith('.gguf')),
      state: (isChanged && 'changed') || (sizes.includes(undefined) ? 'lacking' : 'whole'),
    },
  ];
}

/** Those of the model `name`, smallest first. */
export async function storedQuants(folder: Folder, name: string, measurements?: Measurements): Promise<StoredQuant[]> {
  const isOwn = (file: string): boolean =>
    file.startsWith(`${name}-`) &&
    /^\w+(-00001-of-\d+)?$/.test(file.slice(name.length + 1, -`.gguf${RECEIPT_SUFFIX}`.length));
  const receipts = (folder.names ?? []).filter((file) => file.endsWith(`.gguf${RECEIPT_SUFFIX}`) && isOwn(file));
  const quants = await mapInBatches(receipts, (receipt) => storedQuant(folder, receipt, measurements));
  return quants.flat().sort((a, b) => a.bytes - b.bytes);
}

/** The same without those that were deleted, which are no longer of the release. */
export async function presentQuants(folder: Folder, name: string, measurements?: Measurements): Promise<StoredQuant[]> {
  const stored = await storedQuants(folder, name, measurements);
  return stored.filter(({ files }) => files.some((file) => folder.names?.includes(file.name)));
}

export function describeQuant({ type, files, bytes, bitsPerWeight, imatrix, quality }: Quant): Quant {
  return { type, files, bytes, bitsPerWeight, imatrix, quality };
}

const USUAL_BITS = 4.9;

/** The one for examples: Q4_K_M, or else the nearest to it in size. */
export function usualQuant<Each extends Quant>(quants: readonly Each[]): Each | undefined {
  const distance = ({ type, bitsPerWeight }: Quant): number =>
    type === 'Q4_K_M' ? -1 : Math.abs(bitsPerWeight - USUAL_BITS);
  return quants.toSorted((a, b) => distance(a) - distance(b))[0];
}

interface OpenedRelease {
  readonly record: ReleaseRecord;
  /** At least one. */
  readonly quants: readonly StoredQuant[];
}

/** For the commands that read. Undefined where the place is no release, or has no quant left. */
export async function openRelease(location: Location): Promise<OpenedRelease | undefined> {
  const record = await readReleaseRecord(location);
  if (!record) return undefined;
  const quants = await presentQuants(location.folder, record.facts.name, record.measurements);
  return quants.length > 0 ? { record, quants } : undefined;
}
