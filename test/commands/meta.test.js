import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { editMetadata, getMetadata } from '../../dist/index.js';
import { refuses, warningCodes, withFailingDisk } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { fileWith, ggufBytes, ggufWith, stringEntry, u32Entry } from '../support/gguf.js';
import { fileHash, fingerprints, floatTensor, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const folder = toyLlama();
const newModel = async (options) => (await toGguf(folder, { type: 'q8_0', ...options })).file;
const entryOf = async (file, key) => (await getMetadata(file, [key])).entries[0];

test('get lists every key, or prints one value bare', async () => {
  const file = await newModel();
  const { stdout } = await commandLine(['meta', file, 'get']);
  assert.match(stdout, /\nllama\.attention\.layer_norm_rms_epsilon +float32 +0\.00001\n/);
  assert.match(stdout, /\ntokenizer\.ggml\.tokens +string\[\] +300 items\n/);
  assert.equal((await commandLine(['meta', file, 'get', 'llama.block_count'])).stdout, '2\n');
  assert.equal((await entryOf(file, 'tokenizer.ggml.tokens')).value[299], '<|endoftext|>');
  await refuses(getMetadata(file, ['block_cuont']), 'not-found', /The nearest is llama\.block_count/);
});

test('a template comes from a file as people save it, and the tensors stay', async () => {
  const file = await newModel();
  const before = await fingerprints(file);
  const template = fileWith('\ufeff{% for m in messages %}\r\n\t{{ m }} é\r\n{% endfor %}\r\n', 'chat.jinja');
  assert.equal(
    (await commandLine(['meta', file, 'set', 'tokenizer.chat_template', '--from-file', template])).status,
    0,
  );
  assert.equal(
    (await commandLine(['meta', file, 'get', 'tokenizer.chat_template'])).stdout,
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

test('an edit keeps the mode', { skip: process.platform === 'win32' && 'Windows has no such modes' }, async () => {
  const file = await newModel();
  fs.chmodSync(file, 0o600);
  await editMetadata(file, [{ set: 'general.name', value: 'New' }]);
  assert.equal(fs.statSync(file).mode & 0o777, 0o600);
});

describe('a file that others may share is not edited in place', {
  skip: process.platform === 'win32' && 'links need a privilege',
}, () => {
  const linked = (link) => (stored) => {
    const name = scratchPath('model.gguf');
    link(stored, name);
    return name;
  };
  const readOnly = (stored) => {
    fs.chmodSync(stored, 0o444);
    return stored;
  };
  const change = [{ set: 'general.name', value: 'New' }];
  for (const [storedName, reach, cause] of [
    ['stored.gguf', linked(fs.symlinkSync), /is a link to .*stored\.gguf/],
    ['stored.gguf', readOnly, /is read-only/],
    [`sha256-${'ab'.repeat(32)}`, (stored) => stored, /named by its content/],
  ]) {
    test(cause.source, async () => {
      const bytes = ggufBytes({ entries: [stringEntry('general.name', 'Old')] });
      const stored = fileWith(bytes, storedName);
      const name = reach(stored);
      await refuses(editMetadata(name, change, { force: true }), 'usage', cause, /--output/);
      const output = scratchPath('copy.gguf');
      await editMetadata(name, change, { output });
      assert.equal((await entryOf(output, 'general.name')).value, 'New');
      if (name !== stored) await editMetadata(output, change, { output: name, force: true });
      assert.deepEqual(fs.readFileSync(stored), bytes);
    });
  }

  test('a hard link is edited, and its twin stays as it was', async () => {
    const stored = ggufWith({ entries: [stringEntry('general.name', 'Old')] });
    const name = linked(fs.linkSync)(stored);
    await editMetadata(name, change);
    const names = await Promise.all([name, stored].map(async (file) => (await entryOf(file, 'general.name')).value));
    assert.deepEqual(names, ['New', 'Old']);
  });
});

test('a new key that GGUF defines gets its defined type', async () => {
  const file = ggufWith({ entries: [stringEntry('general.architecture', 'llama')] });
  const CASES = [
    ['general.tags', '["a","b"]', 'string[]', ['a', 'b']],
    ['general.sampling.temp', '1', 'float32', 1],
    ['general.sampling.top_k', '40', 'int32', 40],
    ['general.version', '2', 'string', '2'],
    ['general.base_model.0.version', '3.1', 'string', '3.1'],
    ['tokenizer.chat_template.tool_use', '1', 'string', '1'],
    ['llama.rope.scaling.factor', '4', 'float32', 4],
    ['llama.attention.head_count', '8', 'uint32', 8],
    ['llama.attention.head_count_kv', '[8, 4]', 'int32[]', [8, 4]],
  ];
  const result = await editMetadata(
    file,
    CASES.map(([set, value]) => ({ set, value })),
  );
  assert.deepEqual(result.warnings, []);
  for (const [key, , type, value] of CASES) assert.deepEqual(await entryOf(file, key), { key, type, value });

  await refuses(editMetadata(file, [{ set: 'tokenizer.ggml.merges', value: 'en' }]), 'usage', /JSON list/);
  await editMetadata(file, [{ set: 'general.languages', value: 'en' }]);
  assert.deepEqual((await entryOf(file, 'general.languages')).value, ['en']);
  const { warnings } = await editMetadata(file, [
    { set: 'qwen2.rope.freq_base', value: '10000' },
    { set: 'llama.rope.freq_base', value: '10000', type: 'uint32' },
    { set: 'llama.context_length', value: '8', type: 'uint64' },
  ]);
  assert.deepEqual(warningCodes({ warnings }), ['new-key', 'key-type']);
  assert.match(warnings[0].message, /float32.*begin with "llama\."/);
});

test('malformed changes are a usage error', async () => {
  const file = ggufWith({});
  const before = fileHash(file);
  const malformed = [
    { key: 'a', value: 'b' },
    { set: 'a' },
    { set: 'a', value: 1 },
    { set: 'a', value: 'b', fromFile: 'c' },
    { set: 'a', value: 'b', delete: 'a' },
    { set: 'a', value: 'b', type: 4 },
    { delete: ['a'] },
    ['a', 'b'],
    null,
  ];
  for (const changes of [undefined, 'a=b', { set: 'a', value: 'b' }, ...malformed.map((change) => [change])]) {
    await refuses(editMetadata(file, changes), 'usage', /\{ set: KEY, value: TEXT \}/);
  }
  await refuses(getMetadata(file, [1]), 'usage', /must be a list/);
  assert.equal(fileHash(file), before);
});
