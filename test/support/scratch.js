import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

const root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-test-')));
process.on('exit', () => fs.rmSync(root, { recursive: true, force: true }));

/** For a process that goes on to another test file. */
export function emptyScratch() {
  for (const name of fs.readdirSync(root)) fs.rmSync(path.join(root, name), { recursive: true, force: true });
}

/** A new empty folder, removed when the test file ends. */
export const scratchFolder = () => fs.mkdtempSync(path.join(root, 'case-'));

/** A path that does not exist yet, alone in a new folder. */
export const scratchPath = (name) => path.join(scratchFolder(), name);

/** A new file with this content, alone in a new folder. */
export function scratchFile(name, content) {
  const file = scratchPath(name);
  fs.writeFileSync(file, content);
  return file;
}
