// Installs and builds whatever is missing, so that each npm script works alone on a bare clone.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { isBuilt, ROOT } from './build-state.js';

const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(ROOT, ...parts), 'utf8'));

function isInstalled([name, version]) {
  try {
    return readJson('node_modules', name, 'package.json').version === version;
  } catch {
    return false;
  }
}

function run(command) {
  // Through a shell, because npm is a batch file on Windows.
  const { status } = spawnSync(command, { cwd: ROOT, stdio: 'inherit', shell: true });
  if (status !== 0) process.exit(status ?? 1);
}

const { dependencies, devDependencies } = readJson('package.json');
if (!Object.entries({ ...dependencies, ...devDependencies }).every(isInstalled)) {
  run('npm ci --include=dev --ignore-scripts --no-audit --no-fund');
}
if (!isBuilt()) {
  console.error('Compiling src/ and kernels/ into dist/.');
  run('node scripts/build.js');
}
