// Finds the receipt or manifest of what PATH names, and the model of a receipt that it names.
import { allShards, isHidden } from '../../checkpoint/choose-files.js';
import { FOLDER_RECEIPT, RECEIPT_SUFFIX } from '../../io/output/destination.js';
import type { Folder, Location, Source } from '../../io/source.js';
import { readWhole } from '../../io/source.js';
import { decodeText } from '../../text/decode.js';
import { type OutputRecord, readCastManifest, readReceipt } from './record.js';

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

async function openListed(folder: Folder, name: string): Promise<Source | undefined> {
  return folder.names?.includes(name) === false ? undefined : folder.open(name);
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
    const source = await (target.file === undefined ? openListed(target.folder, name) : target.folder.open(name));
    if (source && (!MANIFESTS.includes(name) || (await isOfACast(source)))) return source;
  }
  return undefined;
}

export function readRecord(source: Source): Promise<OutputRecord> {
  return MANIFESTS.includes(source.name) ? readCastManifest(source) : readReceipt(source);
}

export const isOfFolder = ({ name }: OutputRecord): boolean => name === FOLDER_RECEIPT || MANIFESTS.includes(name);
