import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import fc from 'fast-check';
import { convert } from '../../dist/index.js';
import { availableBackEnds, nativeSearches } from '../../dist/kernels/back-end.js';
import { ROOT } from '../../scripts/build-state.js';
import { onBackEnd } from '../support/back-ends.js';
import { weightsmith } from '../support/command.js';
import { fingerprints, toGguf } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { encodeWeighted } from '../vectors/kernels/harness.js';
import { DISTRIBUTIONS, IMPORTANCES, sampleImportance, sampleValues } from '../vectors/kernels/inputs.js';
import { CASES } from '../vectors/models/cases.js';
import { expectedFingerprints } from '../vectors/models/index.js';

const SEARCHED = 'Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_XS IQ4_NL Q4_0 Q5_1 IQ3_S IQ2_S'.split(' ');
const NATIVE = availableBackEnds().filter((name) => name !== 'wasm');
const needsNative = { skip: NATIVE.length === 0 && 'this machine has no native searches' };
const model = CASES.llama.build();

test("each back end writes llama.cpp's tensors, and the receipt names it", async () => {
  for (const backEnd of availableBackEnds()) {
    const { file, receipt } = await onBackEnd(` ${backEnd.toUpperCase()}`, () => toGguf(model, { type: 'q4_k_m' }));
    assert.equal(receipt.kernels, backEnd);
    assert.deepEqual(await fingerprints(file), expectedFingerprints('llama', 'q4_k_m'));
  }
});

test('the back ends agree where neighbouring lanes hold unlike values', needsNative, async () => {
  const runs = fc.array(fc.constantFrom(...Object.keys(DISTRIBUTIONS)), { minLength: 48, maxLength: 48 });
  const agree = async (type, names, kind) => {
    const values = Float32Array.from(names.flatMap((name, index) => [...sampleValues(name, 256 + index).slice(-16)]));
    const encoded = () => encodeWeighted(type, values, sampleImportance(kind, 256));
    const expected = await onBackEnd('wasm', encoded);
    for (const backEnd of NATIVE) assert.deepEqual(await onBackEnd(backEnd, encoded), expected);
  };
  const kinds = fc.constantFrom(...Object.keys(IMPORTANCES));
  await fc.assert(fc.asyncProperty(fc.constantFrom(...SEARCHED), runs, kinds, agree), { seed: 16, numRuns: 80 });
});

test('a native search refuses a request that reaches outside the memory', needsNative, () => {
  const { scales, lattice } = nativeSearches(NATIVE[0]);
  const memory = new Uint32Array(4096);
  const [SUB_BLOCKS, LENGTH, VALUES] = [1, 2, 8];
  memory[SUB_BLOCKS] = 32;
  memory[LENGTH] = 32;
  memory[VALUES] = memory.byteLength - 32 * 32 * 4 + 1;
  assert.throws(() => scales(memory.buffer, 0), RangeError);
  assert.throws(() => scales(memory.buffer, memory.byteLength - 4), RangeError);
  assert.throws(() => lattice(memory.buffer, 0), RangeError);
  memory[VALUES]--;
  assert.doesNotThrow(() => scales(memory.buffer, 0));
});

test('an unknown back end is refused before anything is written', async () => {
  const folder = scratchFolder();
  const converting = onBackEnd('neon', () => convert(model, path.join(folder, 'out.gguf'), { type: 'q4_k_m' }));
  await assert.rejects(converting, { code: 'usage', message: /"neon", but it must be one of avx512, avx2, wasm/ });
  assert.deepEqual(fs.readdirSync(folder), []);
});

test('--help says which back end is in use', async () => {
  const { stdout } = await onBackEnd('', () => weightsmith(['--help']));
  assert.match(stdout, new RegExp(`^Kernels in use: ${availableBackEnds()[0]}\\b`, 'm'));
});

test('with a module that does not load and no compiler, the install succeeds and WebAssembly runs', async () => {
  const copy = scratchFolder();
  for (const name of ['dist', 'native', 'package.json']) {
    fs.cpSync(path.join(ROOT, name), path.join(copy, name), { recursive: true });
  }
  fs.symlinkSync(path.join(ROOT, 'node_modules'), path.join(copy, 'node_modules'));
  fs.writeFileSync(path.join(copy, `dist/searches-${process.platform}-${process.arch}.node`), 'for another system');
  const node = (args, env) =>
    spawnSync(process.execPath, args, { cwd: copy, encoding: 'utf8', env: { ...process.env, ...env } });

  const install = node(['native/build.js'], { CC: 'no-such-compiler' });
  assert.equal(install.status, 0);
  assert.match(install.stderr, /will use WebAssembly/);

  const output = scratchPath('out.gguf');
  const converting = ['dist/cli/main.js', 'convert', model, output, '--type', 'q4_k_m', '--json'];
  assert.match(node(converting, { WEIGHTSMITH_KERNELS: 'avx2' }).stderr, /the native searches do not load/);
  assert.equal(JSON.parse(node(converting, { WEIGHTSMITH_KERNELS: '' }).stdout).receipt.kernels, 'wasm');
  assert.deepEqual(await fingerprints(output), expectedFingerprints('llama', 'q4_k_m'));
});
