// The one seam between parsers and the places where files lie: a Source is a file, and a Folder holds those of a model.
import { WeightsmithError } from '../errors.js';
import type { JsonObject } from '../text/json.js';
import { RECORD_CHUNK_BYTES, RecordParser } from '../text/json-record.js';
import { MAX_WHOLE_BYTES } from '../text/limits.js';
import type { Descriptor } from './descriptor.js';
import type { Downloaders } from './download.js';

/** A size and a ranged read: all that a parser knows of a file, wherever it is. */
export interface Source {
  /** The name within its folder. Safe for receipts. */
  readonly name: string;
  /** The full path or URL, for error messages. Never holds a token, a password or a query. */
  readonly location: string;
  readonly size: number;
  /** Set where a server names the content: it changes whenever the bytes do. */
  readonly version?: string;
  /** Set for a file on this machine, which workers then read directly. */
  readonly descriptor?: Descriptor;
  /**
   * Fills `target` with the bytes from `offset` on, or fails. Several reads may be in flight. With `downloaders`, the
   * target must be shared memory, and remote bytes reach it without passing through this thread.
   */
  read(offset: number, target: Uint8Array, downloaders?: Downloaders): Promise<void>;
}

/** The files of one checkpoint: a local folder, a Hub repository, or what lies beside a URL. */
export interface Folder {
  /** The full path or URL, for error messages. Never holds a token, a password or a query. */
  readonly location: string;
  /** How a receipt names it: no home folder, no token, and for the Hub the pinned commit. */
  readonly origin: string;
  /** Set for a folder that the user named on this machine. */
  readonly path?: string;
  /** Its top-level files, sorted; undefined where a server offers no listing. */
  readonly names: readonly string[] | undefined;
  /** The files in its subfolders, by relative name, where it has a listing. Hidden folders are passed over. */
  nestedNames?(): Promise<readonly string[]>;
  /** Opens a file by its relative name, or gives undefined if there is none. Opening it again gives the same Source. */
  open(name: string): Promise<Source | undefined>;
  /** Closes every Source that it opened, and cancels their reads. */
  close(): Promise<void>;
}

/** What a user's SRC names: a folder, or one file in it. */
export interface Location {
  readonly folder: Folder;
  readonly file?: string;
}

export async function readRange(source: Source, offset: number, length: number): Promise<Uint8Array> {
  const bytes = new Uint8Array(length);
  if (length > 0) await source.read(offset, bytes);
  return bytes;
}

/** Reads a config, an index or a tokenizer. */
export function readWhole(source: Source): Promise<Uint8Array> {
  if (source.size > MAX_WHOLE_BYTES) {
    const message = `${source.location} has ${source.size} bytes; the limit for a file of its kind is ${MAX_WHOLE_BYTES}.`;
    return Promise.reject(new WeightsmithError('limit-exceeded', message));
  }
  return readRange(source, 0, source.size);
}

/** Reads a receipt or an audit, which has an entry for each tensor. */
export async function readJsonRecord(source: Source): Promise<JsonObject> {
  const parser = new RecordParser(source.location, source.size);
  const buffer = new Uint8Array(Math.min(source.size, RECORD_CHUNK_BYTES));
  for (let offset = 0; offset < source.size; offset += buffer.length) {
    const chunk = buffer.subarray(0, source.size - offset);
    await source.read(offset, chunk);
    parser.add(chunk);
  }
  return parser.finish();
}

/** True for a relative name that stays below its folder, in a URL and on every platform's disk. */
export function staysInFolder(name: string): boolean {
  if (/^[a-z]:|[\\\p{Cc}\p{Cs}]/iu.test(name)) return false;
  return name.split('/').every((segment) => !['', '.', '..'].includes(segment));
}

/** Enough to hide a server's latency without flooding it. */
const AT_ONCE = 16;

export async function mapInBatches<Item, Result>(
  items: readonly Item[],
  action: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let start = 0; start < items.length; start += AT_ONCE) {
    // All settle before any failure is thrown, so the first item's fault is the one reported on every run.
    for (const outcome of await Promise.allSettled(items.slice(start, start + AT_ONCE).map(action))) {
      if (outcome.status === 'rejected') throw outcome.reason;
      results.push(outcome.value);
    }
  }
  return results;
}
