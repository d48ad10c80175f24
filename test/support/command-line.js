// Runs command lines in this process, which takes a tenth of the time of starting one.
// A test of signals, limits or the bundle needs `weightsmith` of command.js instead.
import { Writable } from 'node:stream';
import { main } from '../../dist/cli/program.js';
import { COMMAND } from './command.js';
import { replaceEnvironment } from './environment.js';

/** Collects what is written to `process[name]`, until the function that it gives is called for that text. */
function capture(name) {
  const original = Object.getOwnPropertyDescriptor(process, name);
  const chunks = [];
  const write = (chunk, _encoding, done) => {
    chunks.push(chunk);
    done();
  };
  Object.defineProperty(process, name, { value: new Writable({ write }), configurable: true });
  return () => {
    Object.defineProperty(process, name, original);
    return Buffer.concat(chunks).toString();
  };
}

async function runNow(words, { cwd = process.cwd(), env = { ...process.env } }) {
  const before = { argv: process.argv, exitCode: process.exitCode, cwd: process.cwd(), env: { ...process.env } };
  process.chdir(cwd);
  replaceEnvironment(env);
  Object.assign(process, { argv: [process.execPath, COMMAND, ...words], exitCode: undefined });
  const [releaseStdout, releaseStderr] = ['stdout', 'stderr'].map(capture);
  const ended = {};
  try {
    const status = await main();
    ended.status = process.exitCode || status;
  } finally {
    Object.assign(ended, { stdout: releaseStdout(), stderr: releaseStderr() });
    Object.assign(process, { argv: before.argv, exitCode: before.exitCode });
    replaceEnvironment(before.env);
    process.chdir(before.cwd);
  }
  return ended;
}

let previous = Promise.resolve();

/** Gives the exit status and the output. Each call waits for the one before, since it takes over the process. */
export function commandLine(words, options = {}) {
  const ended = previous.then(() => runNow(words, options));
  previous = ended.catch(() => undefined);
  return ended;
}
