// Runs the *.test.js files below a folder; further words keep only the files whose path holds one of them.
// Node 20 has no glob for this, and Node 22 no longer takes a folder.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';

const [folder, ...words] = process.argv.slice(2);
const files = fs
  .readdirSync(folder, { recursive: true })
  .filter((name) => name.endsWith('.test.js'))
  .filter((name) => words.length === 0 || words.some((word) => name.includes(word)))
  .map((name) => path.join(folder, name))
  .sort();
if (files.length === 0) {
  console.error(`No test file below ${folder} matches.`);
  process.exit(1);
}
const flags = ['--test', '--test-reporter=spec', `--test-concurrency=${os.availableParallelism()}`];
// Test files share the cores, and the idle threads of llama.cpp and torch would otherwise spin on them.
const env = { OMP_WAIT_POLICY: 'PASSIVE', KMP_BLOCKTIME: '0', ...process.env };
const { status } = spawnSync(process.execPath, [...flags, ...files], { stdio: 'inherit', env });
process.exit(status ?? 1);
