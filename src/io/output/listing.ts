// What a receipt at a destination says that we wrote there. Anyone may have edited it, so nothing in it is taken on trust.

import fs from 'node:fs';
import path from 'node:path';
import { WeightsmithError } from '../../errors.js';
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { MAX_RECEIPT_DEPTH } from '../../text/json-limits.js';
import { statIfPresent } from '../local.js';
import { isStagedName } from './staging.js';

export interface HashedFile {
  readonly name: string;
  readonly bytes: number;
  readonly sha256: string;
}

export interface ListedFile extends HashedFile {
  /** No write of ours was later than this. */
  readonly writtenByMs: number;
  /** Nor any rename, as the receipt's own came last. */
  readonly publishedByNs: bigint;
}

export interface Listing {
  /** Of the receipt itself. */
  readonly name: string;
  readonly files: readonly ListedFile[];
}

function isHashedFile(entry: unknown): entry is HashedFile {
  if (!isJsonObject(entry) || !isStagedName(entry.name)) return false;
  const isPlain = path.posix.normalize(entry.name) === entry.name && !entry.name.includes('\0');
  return isPlain && typeof entry.bytes === 'number' && typeof entry.sha256 === 'string';
}

function parsed(file: string): unknown {
  try {
    return parseJsonObject(fs.readFileSync(file), file, MAX_RECEIPT_DEPTH);
  } catch (error) {
    if (error instanceof WeightsmithError) return undefined;
    throw error;
  }
}

/** Undefined where there is no receipt of ours, or a damaged one. Names that leave the folder are passed over. */
export function readListing(folder: string, name: string): Listing | undefined {
  const stats = statIfPresent(path.join(folder, name));
  if (!stats?.isFile()) return undefined;
  const files = new Map<string, ListedFile>();
  let receipt = parsed(path.join(folder, name));
  // An edit of a split model's first part lists only that. The receipts before it have the other parts.
  while (isJsonObject(receipt) && receipt.format === 'weightsmith-receipt' && Array.isArray(receipt.files)) {
    const times = { writtenByMs: Date.parse(String(receipt.createdAt)), publishedByNs: stats.ctimeNs };
    for (const { name: listed, bytes, sha256 } of receipt.files.filter(isHashedFile)) {
      if (!files.has(listed)) files.set(listed, { name: listed, bytes, sha256, ...times });
    }
    receipt = receipt.previous;
  }
  return files.size > 0 ? { name, files: [...files.values()] } : undefined;
}
