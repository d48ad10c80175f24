import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { writeSafetensors } from '../../examples/sample/safetensors.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { fileWith } from '../support/gguf.js';
import { folderWith } from '../support/hub-server.js';
import { fingerprints, floatTensor, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';

const INDEX = 'model.safetensors.index.json';
const shard = (number) => `model-0000${number}-of-00003.safetensors`;
const LFS_POINTER = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 1234\n`;

/** A model of three shards, changed by `damage`, which is given a function from a name to its path. */
function sharded(damage = () => {}) {
  const folder = toyLlama({ shards: 3 });
  damage((name) => path.join(folder, name));
  return folder;
}

const editIndex = (edit) => (at) => {
  const index = JSON.parse(fs.readFileSync(at(INDEX)));
  edit(index.weight_map);
  fs.writeFileSync(at(INDEX), JSON.stringify(index));
};
const remove =
  (...names) =>
  (at) => {
    for (const name of names) fs.rmSync(at(name));
  };
const pointers =
  (...names) =>
  (at) => {
    for (const name of names) fs.writeFileSync(at(name), LFS_POINTER);
  };

describe('a damaged folder is refused before anything is written', () => {
  const DAMAGE = [
    ['a missing shard', remove(shard(2)), 'missing-shard', /model-00002-of-00003/],
    ['a missing shard and no index', remove(shard(2), INDEX), 'missing-shard', /model-00002-of-00003/],
    [
      'a shard cut in its data',
      (at) => fs.truncateSync(at(shard(3)), 500_000),
      'truncated',
      /model-00003.*tensor model\..*500,000 bytes/,
    ],
    ['a shard cut in its header', (at) => fs.truncateSync(at(shard(1)), 100), 'truncated', /model-00001.*its header/],
    ['an empty shard', (at) => fs.truncateSync(at(shard(1)), 0), 'truncated', /model-00001.*0 bytes/],
    [
      'LFS pointers for some shards',
      pointers(shard(1), shard(3)),
      'lfs-pointer',
      /model-00001.* and .*model-00003.*git lfs pull/,
    ],
    ['an LFS pointer for the tokenizer', pointers('tokenizer.json'), 'lfs-pointer', /tokenizer\.json/],
    [
      'a listed tensor that no shard has',
      editIndex((map) => Object.assign(map, { ghost: shard(1) })),
      'index-mismatch',
      /ghost is listed in model-00001/,
    ],
    [
      'a stored tensor that is not listed',
      editIndex((map) => delete map['lm_head.weight']),
      'index-mismatch',
      /lm_head\.weight is in model-00003.* not in the index/,
    ],
    [
      'a tensor listed in the wrong shard',
      editIndex((map) => Object.assign(map, { 'lm_head.weight': shard(1) })),
      'index-mismatch',
      /listed in model-00001/,
    ],
    [
      'an index without a weight map',
      (at) => fs.writeFileSync(at(INDEX), '{"metadata": {}}'),
      'bad-index',
      /weight_map/,
    ],
    [
      'a sign-in page in place of a shard',
      (at) => fs.writeFileSync(at(shard(2)), '<!DOCTYPE html><p>Sign in'),
      'unknown-format',
      /model-00002.*web page/,
    ],
  ];
  for (const [name, damage, code, pattern] of DAMAGE) {
    test(name, async () => {
      const output = scratchPath('out.gguf');
      await refuses(convert(sharded(damage), output), code, pattern);
      assertNothingWritten(output);
    });
  }
});

test('a name in an index cannot leave the folder', async () => {
  const outside = writeSafetensors(scratchPath('outside.safetensors'), [floatTensor('x', [1], [1])]);
  for (const name of [
    outside,
    '../outside.safetensors',
    'a/../../outside.safetensors',
    '..\\outside.safetensors',
    'C:outside',
    7,
  ]) {
    await refuses(
      inspect(sharded(editIndex((map) => Object.assign(map, { x: name })))),
      'bad-index',
      /not a file within its folder/,
    );
  }
});

describe('two sets of weights in one folder', () => {
  const consolidated = (at) => writeSafetensors(at('consolidated.safetensors'), [floatTensor('norm.weight', [1], [9])]);

  test('the index chooses, and the other set is named', async () => {
    const folder = sharded(consolidated);
    assert.deepEqual(await fingerprints(folder), await fingerprints(toyLlama()));
    const { files, warnings } = await convert(folder, scratchPath('out'));
    assert.match(warnings[0].message, /passed over consolidated\.safetensors/);
    assert.ok(!files.some(({ name }) => name.startsWith('consolidated')));
  });

  test('without the index it is ambiguous', async () => {
    const folder = sharded(consolidated);
    fs.rmSync(path.join(folder, INDEX));
    await refuses(inspect(folder), 'ambiguous-source', /consolidated\.safetensors/);
  });

  test('unnumbered files are one model only if no name is in two of them', async () => {
    const folder = scratchFolder();
    const add = (file, name) => writeSafetensors(path.join(folder, file), [floatTensor(name, [1], [1])]);
    add('a.safetensors', 'x');
    add('b.SAFETENSORS', 'y');
    fs.writeFileSync(path.join(folder, '._a.safetensors'), 'left by macOS');
    assert.deepEqual(warningCodes(await inspect(folder)), ['no-index']);
    add('c.safetensors', 'x');
    await refuses(inspect(folder), 'ambiguous-source', /a\.safetensors and c\.safetensors both have x/);
  });
});

test('a source may be an index, a series without one, one shard, or a folder with one GGUF', async () => {
  const countOf = async (source) => (await inspect(source)).files.flatMap((file) => file.tensors).length;
  assert.equal(await countOf(path.join(sharded(), INDEX)), 21);
  assert.equal(await countOf(sharded(remove(INDEX))), 21);
  assert.equal(await countOf(path.dirname((await toGguf(toyLlama())).file)), 21);
  assert.equal(warningCodes(await inspect(path.join(sharded(), shard(1))))[0], 'single-shard');
});

test('what is no checkpoint is named for what it is', async () => {
  await refuses(inspect('acme/tiny'), 'not-found', /hf:\/\/acme\/tiny/);
  await refuses(inspect(scratchFolder()), 'not-found', /no safetensors, GGUF or PyTorch/);
  await refuses(inspect(folderWith({ 'model.onnx': 'x' })), 'unsupported', /model\.onnx/);
  await refuses(inspect(fileWith('PK\x03\x04 and so on', 'model.safetensors')), 'truncated', /PyTorch/);
  await refuses(inspect(fileWith('Just some notes, {not} a model')), 'unknown-format', /neither safetensors nor GGUF/);
});
