// Changes to local files that hold up when the process is killed: removing, temporary files, flushing, and small files
// that are written in one piece.

import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import type { JsonObject } from '../text/json.js';
import { jsonPieces } from '../text/json-pieces.js';
import { RECORD_CHUNK_BYTES, RecordParser } from '../text/json-record.js';
import { unlessItFails } from '../unless-it-fails.js';
import { accessing, borrow, explainSystemError, type LocalFile, type OpenFile, systemErrorCode } from './descriptor.js';

/**
 * Removes a file, or a folder with all that is in it, if it is there. Links are not followed.
 * It stands in for `fs.rmSync`, which fails on non-ASCII paths on Windows from Node 23 to 24.13.
 */
export function removeTree(target: string): void {
  try {
    if (!fs.lstatSync(target).isDirectory()) {
      fs.unlinkSync(target);
      return;
    }
    for (const name of fs.readdirSync(target)) removeTree(path.join(target, name));
    fs.rmdirSync(target);
  } catch (error) {
    if (systemErrorCode(error) !== 'ENOENT') throw error;
  }
}

export function removeIfEmpty(folder: string): void {
  // It fails if something is in it, or if it is gone already.
  unlessItFails(() => fs.rmdirSync(folder));
}

/** An empty file that has no name, so its space comes back on close even if the process is killed. */
export function createTemporaryFile(): OpenFile {
  const location = path.join(os.tmpdir(), `weightsmith-download-${randomUUID()}`);
  return accessing('write', location, () => {
    const descriptor = fs.openSync(location, 'wx+', 0o600);
    fs.unlinkSync(location);
    return { descriptor, location };
  });
}

/** Leaves the copying to one of Node's own threads. The file must stay open until this has settled. */
export async function writeInBackground(
  { descriptor, location }: OpenFile,
  offset: number,
  bytes: Uint8Array,
): Promise<void> {
  try {
    for (let done = 0; done < bytes.length; ) {
      done += (await promisify(fs.write)(descriptor, bytes, done, bytes.length - done, offset + done)).bytesWritten;
    }
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}

/** Files that must be opened for it take turns, or a slow disk would have them all open at once. */
let lastTurn: Promise<unknown> = Promise.resolve();

async function flushNow(file: LocalFile): Promise<void> {
  try {
    const [number, giveBack] = borrow(file, 'write');
    await promisify(fs.fsync)(number).finally(giveBack);
  } catch (error) {
    throw explainSystemError(error, 'write', file.location);
  }
}

/** Waits until what was written to a file is on the disk. */
export function flush(file: LocalFile): Promise<void> {
  const { descriptor } = file;
  if (typeof descriptor === 'number' || descriptor.number !== undefined) return flushNow(file);
  const turn = lastTurn.then(() => flushNow(file));
  lastTurn = turn.catch(() => {});
  return turn;
}

export function withOpenFile<Result>(file: string, flags: string, use: (descriptor: number) => Result): Result {
  const descriptor = fs.openSync(file, flags);
  try {
    return use(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Makes renames within a folder last. */
export function flushFolder(folder: string): void {
  // Windows and some network disks cannot do this, and the files themselves are already safe.
  unlessItFails(() => withOpenFile(folder, 'r', fs.fsyncSync));
}

/** The file is on the disk, and whole, before it has its name. By default, several processes may write it at once. */
export function writeWhole(
  file: string,
  text: string | Iterable<string | Uint8Array>,
  temporary = `${file}.${randomUUID()}.new`,
): void {
  const descriptor = fs.openSync(temporary, 'w');
  try {
    try {
      for (const piece of typeof text === 'string' ? [text] : text) fs.writeFileSync(descriptor, piece);
      fs.fsyncSync(descriptor);
    } finally {
      fs.closeSync(descriptor);
    }
    fs.renameSync(temporary, file);
  } catch (error) {
    removeTree(temporary);
    throw error;
  }
  flushFolder(path.dirname(file));
}

export function writeRecord(file: string, record: object): void {
  writeWhole(file, jsonPieces(record, 0), `${file}.new`);
}

/** Each is good until the next is asked for. */
export function* chunksOf(file: string, chunkBytes = RECORD_CHUNK_BYTES): Generator<Uint8Array> {
  const descriptor = fs.openSync(file, 'r');
  try {
    const buffer = Buffer.allocUnsafe(chunkBytes);
    for (let bytes = fs.readSync(descriptor, buffer); bytes > 0; bytes = fs.readSync(descriptor, buffer)) {
      yield buffer.subarray(0, bytes);
    }
  } finally {
    fs.closeSync(descriptor);
  }
}

/** Reads a receipt, or a record that holds one. */
export function readRecordFile(file: string): JsonObject {
  const parser = new RecordParser(file, fs.statSync(file).size);
  for (const chunk of chunksOf(file)) parser.add(chunk);
  return parser.finish();
}

/** For a small file. Undefined for one that is absent or damaged. */
export function readRecord(file: string): unknown {
  return unlessItFails(() => JSON.parse(fs.readFileSync(file, 'utf8')));
}

/** A new folder among the system's temporary files, which is removed however `use` ends. */
export async function inTemporaryFolder<Result>(
  purpose: string,
  use: (folder: string) => Promise<Result>,
): Promise<Result> {
  const folder = accessing('write', os.tmpdir(), () =>
    fs.mkdtempSync(path.join(os.tmpdir(), `weightsmith-${purpose}-`)),
  );
  try {
    return await use(folder);
  } finally {
    removeTree(folder);
  }
}

/** Writes a small file whole, and makes its folder. `location` is how messages name it. */
export function saveText(file: string, text: string, location: string): void {
  accessing('write', location, () => {
    fs.mkdirSync(path.dirname(file), { recursive: true });
    writeWhole(file, text);
  });
}
