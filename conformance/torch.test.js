// PyTorch files against torch.save, and their conversion against what transformers saves.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { inspect } from '../dist/index.js';
import { weightsmith } from '../test/support/command.js';
import { hubForTest } from '../test/support/hub-server.js';
import { toFolder } from '../test/support/mlx.js';
import { fileHash } from '../test/support/models.js';
import { scratchFolder } from '../test/support/scratch.js';
import { tensorLines } from '../test/support/torch.js';
import { gpt2, llama } from './models.js';
import { script } from './reference.js';
import { PYTHON, python, run } from './tools.js';

const MODELS = [
  { name: 'a tied Llama', config: llama({ tie_word_embeddings: true }), sharded: false },
  { name: 'a sharded Llama', config: llama({ tie_word_embeddings: false }), sharded: true },
  { name: 'GPT-2', config: gpt2(), sharded: false },
].map((model) => ({ ...model, folder: scratchFolder(), reference: scratchFolder() }));

const folder = scratchFolder();
const expected = JSON.parse(python(script('torch_files.py'), folder, 'conformance', JSON.stringify(MODELS)));

for (const [name, tensors] of Object.entries(expected)) {
  test(`${name} reads back equal`, async () => {
    assert.deepEqual(await tensorLines(path.join(folder, name)), tensors);
  });
}

for (const { name, folder: source, reference, sharded } of MODELS) {
  test(`${name} becomes the safetensors file that transformers saves`, async () => {
    assert.equal((await inspect(source)).files.length > 1, sharded);
    const { folder: output } = await toFolder(source);
    assert.equal(fileHash(path.join(output, 'model.safetensors')), fileHash(path.join(reference, 'model.safetensors')));
  });
}

test('storages past 4 GiB are found where PyTorch finds them', async () => {
  const { files } = await inspect(path.join(folder, 'huge.pt'));
  const offsets = files[0].tensors.map(({ offset }) => offset);
  assert.deepEqual(offsets, JSON.parse(fs.readFileSync(path.join(folder, 'huge.json'), 'utf8')));
  assert.ok(offsets.at(-1) > 2 ** 32);
});

test('a pickle that makes PyTorch run a command runs nothing here', async () => {
  const cwd = scratchFolder();
  const files = ['training-2.pt', 'training-2-legacy.pt'].map((name) => path.join(folder, name));
  for (const file of files) {
    const { status } = await weightsmith(['convert', file, path.join(scratchFolder(), 'out.safetensors')], { cwd });
    assert.deepEqual([status, fs.readdirSync(cwd)], [0, []]);
  }
  run(PYTHON, ['-c', 'import sys, torch; torch.load(sys.argv[1], weights_only=False)', files[0]], { cwd });
  assert.deepEqual(fs.readdirSync(cwd), ['pickle-was-run']);
});

test('the headers of 1,504 remote tensors take a handful of requests', async (context) => {
  const names = ['large.pt', 'large-legacy.pt'];
  const files = Object.fromEntries(names.map((name) => [name, fs.readFileSync(path.join(folder, name))]));
  const { hub } = await hubForTest(context, files);
  for (const name of names) {
    const remote = await inspect(`hf://acme/tiny/${name}`);
    assert.deepEqual(remote.files, (await inspect(path.join(folder, name))).files);
    const reads = hub.requests.filter(({ server, url }) => server === 'cdn' && url.includes(name));
    assert.ok(reads.length > 0 && reads.length <= 8, `${reads.length} requests for ${name}`);
  }
});
