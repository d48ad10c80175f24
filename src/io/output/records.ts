// Small files that are written in one piece.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { removeTree } from '../remove.js';
import { flushFolder } from './flush.js';

/** The file is on the disk, and whole, before it has its name. By default, several processes may write it at once. */
export function writeWhole(file: string, text: string | Uint8Array, temporary = `${file}.${randomUUID()}.new`): void {
  const descriptor = fs.openSync(temporary, 'w');
  try {
    try {
      fs.writeFileSync(descriptor, text);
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
  writeWhole(file, JSON.stringify(record), `${file}.new`);
}

/** Undefined for one that is absent or damaged. */
export function readRecord(file: string): unknown {
  try {
    return JSON.parse(fs.readFileSync(file, 'utf8'));
  } catch {
    return undefined;
  }
}
