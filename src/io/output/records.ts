// Small JSON files of our own in a workspace.
import fs from 'node:fs';
import path from 'node:path';
import { flushFolder } from './flush.js';

/** It is on the disk, and whole, before it has its name. */
export function writeRecord(file: string, record: object): void {
  const temporary = `${file}.new`;
  const descriptor = fs.openSync(temporary, 'w');
  try {
    fs.writeFileSync(descriptor, JSON.stringify(record));
    fs.fsyncSync(descriptor);
  } finally {
    fs.closeSync(descriptor);
  }
  fs.renameSync(temporary, file);
  flushFolder(path.dirname(file));
}

/** Undefined for one that is absent or damaged. */
export function readRecord(file: string): unknown {
  try {
    return JSON.parse(fs.readFileSync(file, 'utf8'));
  } catch {
    return undefined;
  }
}
