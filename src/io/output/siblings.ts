// The hidden siblings of a destination.
import { createHash } from 'node:crypto';
import path from 'node:path';

/** Hashed, so that a long name still leaves room for a suffix. */
function siblingOf(destination: string, suffix: string): string {
  const hash = createHash('sha256').update(path.basename(destination)).digest('hex').slice(0, 8);
  return path.join(path.dirname(destination), `.weightsmith-${hash}-${suffix}`);
}

/** Where unfinished work on a destination is kept. */
export function workspacePath(destination: string): string {
  return siblingOf(destination, 'partial');
}

/** Where a folder waits while its replacement takes its name. */
export function asidePath(destination: string): string {
  return siblingOf(destination, 'replaced');
}

/** Where Slurm's logs go. Hidden, so that no part takes them for files of a source that holds the destination. */
export function logsPath(destination: string): string {
  return siblingOf(destination, 'logs');
}
