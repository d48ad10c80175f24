import os from 'node:os';
import path from 'node:path';

/** A path as a file that is passed on may name it: with `~` for the home folder. */
export function withoutHome(file: string): string {
  const home = os.homedir();
  const isInHome = home !== path.parse(home).root && (file === home || file.startsWith(home + path.sep));
  return isInHome ? `~${file.slice(home.length)}` : file;
}
