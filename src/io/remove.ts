import fs from 'node:fs';
import path from 'node:path';
import { systemErrorCode } from './system-error.js';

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
  try {
    fs.rmdirSync(folder);
  } catch {
    // Something is in it, or it is gone already.
  }
}
