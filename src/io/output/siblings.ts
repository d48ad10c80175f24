// Where the hidden folders of a destination lie.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { statIfPresent } from '../local.js';
import { isMountPoint, isWritable } from './disk.js';

export const HIDDEN_PREFIX = '.weightsmith-';

/** Hashed, so that a long name still leaves room for a suffix. */
function siblingOf(destination: string, suffix: string): string {
  const hash = createHash('sha256').update(path.basename(destination)).digest('hex').slice(0, 8);
  return path.join(path.dirname(destination), `${HIDDEN_PREFIX}${hash}-${suffix}`);
}

/** True for a folder whose parent is on another disk, or cannot be written to. */
function standsAlone(destination: string): boolean {
  if (!statIfPresent(destination)?.isDirectory()) return false;
  return isMountPoint(destination) || !isWritable(path.dirname(destination));
}

export function siblingWorkspacePath(destination: string): string {
  return siblingOf(destination, 'partial');
}

/** Where unfinished work on a destination is kept. Its name within a folder is fixed, as a volume has many names. */
export function workspacePath(destination: string): string {
  const within = path.join(destination, `${HIDDEN_PREFIX}partial`);
  return fs.existsSync(within) || standsAlone(destination) ? within : siblingWorkspacePath(destination);
}

/** Where the first release put a folder while its replacement took its name. */
export function asidePath(destination: string): string {
  return siblingOf(destination, 'replaced');
}

/** Where Slurm's logs go. Hidden, so that no part takes them for files of a source that holds the destination. */
export function logsPath(destination: string): string {
  const beside = siblingOf(destination, 'logs');
  return standsAlone(destination) ? path.join(destination, path.basename(beside)) : beside;
}
