import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

export const COMMAND = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/** Gives a program's exit status and output. */
export async function run(program, words, options = {}) {
  const child = spawn(program, words, { stdio: ['ignore', 'pipe', 'pipe'], ...options });
  const [[status], stdout, stderr] = await Promise.all([once(child, 'close'), text(child.stdout), text(child.stderr)]);
  return { status, stdout, stderr };
}

export const weightsmith = (words, options) => run(process.execPath, [COMMAND, ...words], options);

const preloading = (name) => `--require ${JSON.stringify(fileURLToPath(new URL(name, import.meta.url)))}`;

/** Variables under which the command sees one core. */
export const ONE_CORE = { NODE_OPTIONS: preloading('one-core.cjs') };

/** Runs the command on a disk that misbehaves in one of the ways of failing-disk.cjs. */
export function withFailingDisk(mode, ...words) {
  const env = { ...process.env, FAILING_DISK: mode, NODE_OPTIONS: preloading('failing-disk.cjs') };
  return weightsmith([...words, '--threads', '1'], { env });
}

/** Asserts that a job fails with this code, and with a message that matches each pattern. */
export function refuses(job, code, ...patterns) {
  return assert.rejects(job, (error) => {
    assert.equal(error.code, code, error.stack);
    for (const pattern of patterns) assert.match(error.message, pattern);
    return true;
  });
}

/** For a destination made by `scratchPath`: no output, no receipt and no temporary file. */
export function assertNothingWritten(destination) {
  assert.deepEqual(fs.readdirSync(path.dirname(destination)), []);
}

export const warningCodes = (result) => result.warnings.map(({ code }) => code);
