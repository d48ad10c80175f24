// Stand-ins for the programs that the offline tests cannot have.
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { shellWord } from '../../dist/run/slurm.js';
import { scratchFolder } from './scratch.js';

/** Puts a program of this name into a folder. It runs a Node script. */
export function installScript(folder, name, script) {
  const wrapper = `#!/usr/bin/env bash\nexec ${[process.execPath, script].map(shellWord).join(' ')} "$@"\n`;
  fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync(path.join(folder, name), wrapper, { mode: 0o755 });
}

const standIn = (name) => fileURLToPath(new URL(name, import.meta.url));

export const installPerplexity = (folder) =>
  installScript(folder, 'llama-perplexity', standIn('stand-in-perplexity.cjs'));

export const installImatrix = (folder) => installScript(folder, 'llama-imatrix', standIn('stand-in-imatrix.cjs'));

/** Gives the file in which it records its calls, for SBATCH_CALLS. */
export function installSbatch(folder) {
  installScript(folder, 'sbatch', standIn('stand-in-sbatch.cjs'));
  const calls = path.join(scratchFolder(), 'calls.json');
  fs.writeFileSync(calls, '[]');
  return calls;
}
