// The command and the library under what a cluster's shell imposes.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { describe, test } from 'node:test';
import { COMMAND, run } from '../support/command.js';
import { isolatedEnvironment, startHub } from '../support/hub-server.js';
import { fingerprints, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const LIBRARY = new URL('../../dist/index.js', import.meta.url).href;
const llama = toyLlama();
const under = (limit, words) => ['-c', `ulimit -v ${limit} && exec "$@"`, 'bash', process.execPath, ...words];

/** Converts from a Hub that calls `interfere` with the process, once the job has begun. */
async function convertRemote(t, limit, interfere, fault) {
  const hub = await startHub(llama);
  t.after(() => hub.close());
  const output = scratchPath('out.gguf');
  const words = [COMMAND, 'convert', 'hf://acme/tiny', output, '--type', 'q8_0', '--threads', '32'];
  const env = isolatedEnvironment({ HF_ENDPOINT: hub.url });
  const child = spawn('bash', under(limit, words), { env, stdio: ['ignore', 'pipe', 'ignore'], detached: true });
  hub.fault({ times: 1, onRequest: () => interfere(child.pid), ...fault });
  // The pipe closes only once every process that holds it has ended.
  child.stdout.resume();
  const [status, signal] = await once(child, 'close');
  return { ending: status ?? signal, output };
}

describe('on a cluster', { skip: process.platform !== 'linux' && 'only Linux enforces ulimit -v' }, () => {
  test('a job away from a terminal outlives SIGHUP, and fits in 8 GB of address space', async (t) => {
    const { ending, output } = await convertRemote(t, 8_000_000, (pid) => process.kill(-pid, 'SIGHUP'));
    assert.equal(ending, 0);
    assert.deepEqual(await fingerprints(output), await fingerprints((await toGguf(llama, { type: 'q8_0' })).file));
  });

  test('under that limit Ctrl-C still stops it cleanly, and a kill leaves no process', async (t) => {
    const endingAfter = async (interfere) => (await convertRemote(t, 8_000_000, interfere, { stall: true })).ending;
    assert.equal(await endingAfter((pid) => process.kill(-pid, 'SIGINT')), 130);
    assert.equal(await endingAfter((pid) => process.kill(pid, 'SIGKILL')), 'SIGKILL');
  });

  test('the library, whose Node it cannot start anew, names the limit', async () => {
    const program = `
      const { convert, inspect } = await import(${JSON.stringify(LIBRARY)});
      const [source, output] = process.argv.slice(1);
      console.log((await inspect(source)).files.length);
      await convert(source, output).catch((error) => console.log(error.code, error.message));`;
    const words = ['--input-type=module', '-e', program, llama, scratchPath('out.gguf')];
    const { stdout, stderr } = await run('bash', under(16_000_000, words));
    assert.match(stdout, /^1\nio-failed .*`ulimit -v` limits it to 15\.3 GiB.*--disable-wasm-trap-handler/, stderr);
  });
});
