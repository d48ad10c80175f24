// What a disk allows, found without writing to it.
import fs from 'node:fs';
import path from 'node:path';
import { WeightsmithError } from '../../errors.js';
import { formatBytes } from '../../text/phrases.js';
import { statIfPresent } from '../local.js';
import { explainSystemError } from '../system-error.js';

export function* selfAndParents(start: string): Generator<string> {
  let current = start;
  for (; path.dirname(current) !== current; current = path.dirname(current)) yield current;
  yield current;
}

const nearestPresent = (folder: string): string =>
  [...selfAndParents(folder)].find((each) => statIfPresent(each)) ?? folder;

export function isWritable(folder: string): boolean {
  try {
    fs.accessSync(folder, fs.constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Refuses a folder in which nothing can be made. It need not exist yet. `location` names what would be written. */
export function checkWritable(folder: string, location: string): void {
  const nearest = nearestPresent(folder);
  if (statIfPresent(nearest)?.isDirectory() === false) {
    const message = `Cannot write ${location}: ${nearest} is a file, not a folder. Choose another destination.`;
    throw new WeightsmithError('io-failed', message);
  }
  try {
    fs.accessSync(nearest, fs.constants.W_OK);
  } catch (error) {
    throw explainSystemError(error, 'write', location);
  }
}

/** Linux's list, which has a folder that is bound to another of the same disk too. No rename crosses one. */
function listedMountPoints(): string[] {
  try {
    const lines = fs.readFileSync('/proc/self/mountinfo', 'utf8').split('\n');
    const unescaped = (_: string, octal: string): string => String.fromCharCode(Number.parseInt(octal, 8));
    return lines.map((line) => (line.split(' ')[4] ?? '').replace(/\\([0-7]{3})/g, unescaped));
  } catch {
    return [];
  }
}

/** `folder` is a real path. */
export function isMountPoint(folder: string): boolean {
  const isOnOtherDisk = statIfPresent(folder)?.dev !== statIfPresent(path.dirname(folder))?.dev;
  return isOnOtherDisk || listedMountPoints().includes(folder);
}

/** Says so if the disk cannot hold the output. What it replaces does not count, as that stays until the end. */
export function lackOfDisk(folder: string, location: string, bytes: number): string | undefined {
  const stats: fs.StatsFs & { readonly frsize?: number } = fs.statfsSync(nearestPresent(folder));
  // Blocks are counted in frsize, which only newer versions of Node give.
  const free = stats.bavail * (stats.frsize || stats.bsize);
  // Some network and virtual disks report no size at all.
  if (stats.blocks === 0 || free >= bytes) return undefined;
  const found = `${location} needs ${formatBytes(bytes)}, but its disk has ${formatBytes(free)} free.`;
  return `${found} Free some space, or choose another disk or a smaller type.`;
}
