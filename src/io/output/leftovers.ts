// The hidden siblings of a destination, and clearing up those that a killed run left.
import { createHash, randomBytes } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { statIfPresent } from '../local.js';
import { systemErrorCode } from '../system-error.js';

const shortHash = (text: string): string => createHash('sha256').update(text).digest('hex').slice(0, 8);

/** Hashed, so that a long name still leaves room for a suffix. */
function siblingOf(destination: string, suffix: string): string {
  return path.join(path.dirname(destination), `.weightsmith-${shortHash(path.basename(destination))}-${suffix}`);
}

/** Process ids mean nothing on another machine that shares the disk, so the machine is part of the name. */
function stagingPrefix(destination: string): string {
  return siblingOf(destination, `partial-${shortHash(os.hostname())}-`);
}

export function newStagingPath(destination: string): string {
  return `${stagingPrefix(destination)}${process.pid}-${randomBytes(4).toString('hex')}`;
}

/** Where a folder waits while its replacement takes its name. */
export function asidePath(destination: string): string {
  return siblingOf(destination, 'replaced');
}

function isAlive(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return true;
  } catch (error) {
    return systemErrorCode(error) !== 'ESRCH';
  }
}

/** Deletes the staging folders of dead runs, and puts back a folder whose replacement never arrived. */
export function clearLeftovers(destination: string): void {
  const parent = path.dirname(destination);
  if (!statIfPresent(parent)?.isDirectory()) return;
  const prefix = path.basename(stagingPrefix(destination));
  for (const name of fs.readdirSync(parent)) {
    const isAbandoned = name.startsWith(prefix) && !isAlive(Number.parseInt(name.slice(prefix.length), 10));
    if (isAbandoned) fs.rmSync(path.join(parent, name), { recursive: true, force: true });
  }
  const aside = asidePath(destination);
  if (!statIfPresent(aside)) return;
  if (statIfPresent(destination)) fs.rmSync(aside, { recursive: true });
  else fs.renameSync(aside, destination);
}
