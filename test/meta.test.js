import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { editMetadata, getMetadata } from '../dist/index.js';
import { refuses, warningCodes, weightsmith, withFailingDisk } from './support/command.js';
import { fileWith, ggufBytes, ggufWith, stringEntry, u32Entry } from './support/gguf.js';
import { fileHash, fingerprints, floatTensor, toGguf, toyLlama } from './support/models.js';
import { scratchPath } from './support/scratch.js';

const folder = toyLlama();
const newModel = async (options) => (await toGguf(folder, { type: 'q8_0', ...options })).file;
const entryOf = async (file, key) => (await getMetadata(file, [key])).entries[0];

test('get lists every key, or prints one value bare', async () => {
  const file = await newModel();
  const { stdout } = await weightsmith(['meta', file, 'get']);
  assert.match(stdout, /\nllama\.attention\.layer_norm_rms_epsilon +float32 +0\.00001\n/);
  assert.match(stdout, /\ntokenizer\.ggml\.tokens +string\[\] +300 items\n/);
  assert.equal((await weightsmith(['meta', file, 'get', 'llama.block_count'])).stdout, '2\n');
  assert.equal((await entryOf(file, 'tokenizer.ggml.tokens')).value[299], '<|endoftext|>');
  await refuses(getMetadata(file, ['block_cuont']), 'not-found', /The nearest is llama\.block_count/);
});

test('a template comes from a file as people save it, and the tensors stay', async () => {
  const file = await newModel();
  const before = await fingerprints(file);
  const template = fileWith('\ufeff{% for m in messages %}\r\n\t{{ m }} é\r\n{% endfor %}\r\n', 'chat.jinja');
  assert.equal(
    (await weightsmith(['meta', file, 'set', 'tokenizer.chat_template', '--from-file', template])).status,
    0,
  );
  assert.equal(
    (await weightsmith(['meta', file, 'get', 'tokenizer.chat_template'])).stdout,
    '{% for m in messages %}\n\t{{ m }} é\n{% endfor %}\n',
  );
  assert.deepEqual(await fingerprints(file), before);
  const receipt = JSON.parse(fs.readFileSync(`${file}.receipt.json`));
  assert.deepEqual([receipt.files[0].sha256, receipt.previous.options.type], [fileHash(file), 'q8_0']);
});

test('an edit changes its own bytes and no others, whatever the tensors hold', async () => {
  const tensors = [floatTensor(`z${'n'.repeat(70)}`, [1, 2], [NaN, 1]), floatTensor('a', [1], [2])];
  const file = ggufWith({ entries: [u32Entry('n', 1), stringEntry('gone', 'x'), stringEntry('s', '1')], tensors });
  await editMetadata(file, [{ set: 'n', value: '7' }, { set: 's', value: '42' }, { delete: 'gone' }]);
  assert.deepEqual(fs.readFileSync(file), ggufBytes({ entries: [u32Entry('n', 7), stringEntry('s', '42')], tensors }));
});

test('a new key takes the type given, or one told from its text with a warning', async () => {
  const file = ggufWith({});
  const CASES = [
    ['12', undefined, 'uint32', 12],
    ['-3', undefined, 'int32', -3],
    ['0.5', undefined, 'float32', 0.5],
    ['True', undefined, 'bool', true],
    ['v1.2', undefined, 'string', 'v1.2'],
    ['12', 'string', 'string', '12'],
    ['[1, -2]', 'INT8[]', 'int8[]', [1, -2]],
    ['18446744073709551615', 'uint64', 'uint64', '18446744073709551615'],
  ];
  for (const [index, [text, given, type, value]] of CASES.entries()) {
    const key = `key${index}`;
    assert.deepEqual(
      warningCodes(await editMetadata(file, [{ set: key, value: text, type: given }])),
      given ? [] : ['new-key'],
    );
    assert.deepEqual(await entryOf(file, key), { key, type, value });
  }
});

describe('a refused edit changes nothing', async () => {
  const file = await newModel();
  const before = fileHash(file);
  const FAULTS = [
    [{ set: 'llama.block_count', value: '-1' }, 'usage', /uint32 .* from 0 to 4294967295/],
    [{ set: 'llama.block_count', value: '2.5' }, 'usage', /whole number/],
    [{ set: 'llama.rope.freq_base', value: '1e99' }, 'usage', /float32/],
    [{ set: 'tokenizer.ggml.add_bos_token', value: 'yes' }, 'usage', /true or false/],
    [{ set: 'tokenizer.ggml.merges', value: 'a b' }, 'usage', /JSON list/],
    [{ set: 'x', value: '1', type: 'int' }, 'usage', /uint32/],
    [{ set: 'general.alignment', value: '64' }, 'usage', /layout/],
    [{ delete: 'general.nmae' }, 'not-found', /general\.name/],
  ];
  for (const [change, code, pattern] of FAULTS) {
    test(JSON.stringify(change), async () => {
      await refuses(editMetadata(file, [{ set: 'general.name', value: 'New' }, change]), code, pattern);
      assert.equal(fileHash(file), before);
    });
  }

  test('nor does a full disk, a kill or a dry run', async () => {
    for (const mode of ['full', 'kill'])
      assert.notEqual((await withFailingDisk(mode, 'meta', file, 'set', 'general.name', 'New')).status, 0);
    await editMetadata(file, [{ set: 'general.name', value: 'New' }], { dryRun: true });
    assert.equal(fileHash(file), before);
  });
});

test('--output leaves the source, and any part of a split model edits the first', async () => {
  const at = path.dirname(await newModel({ maxShardSize: 800_000 }));
  const [first, second] = [1, 2].map((part) => path.join(at, `out-0000${part}-of-00002.gguf`));
  const output = scratchPath('copy.gguf');
  await editMetadata(second, [{ set: 'general.name', value: 'Copy' }], { output });
  await editMetadata(second, [{ set: 'general.name', value: 'Edited' }]);
  assert.equal((await entryOf(path.dirname(output), 'general.name')).value, 'Copy');
  assert.equal((await entryOf(first, 'general.name')).value, 'Edited');
  assert.deepEqual(await fingerprints(path.dirname(output)), await fingerprints(first));
});

test('an edit through a link keeps the link and the mode', {
  skip: process.platform === 'win32' && 'links need a privilege',
}, async () => {
  const file = await newModel();
  fs.chmodSync(file, 0o600);
  const link = scratchPath('link.gguf');
  fs.symlinkSync(file, link);
  await editMetadata(link, [{ set: 'general.name', value: 'New' }]);
  assert.deepEqual([fs.lstatSync(link).isSymbolicLink(), fs.statSync(file).mode & 0o777], [true, 0o600]);
  assert.equal((await entryOf(file, 'general.name')).value, 'New');
});
