import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, inspect } from '../../dist/index.js';
import { writeJson, writeSafetensors } from '../../examples/sample/safetensors.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { fileHash, floatTensor, readTensors, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';

const castFolder = (source, options) => toFolder(source, options, cast);
const wordsOf = ({ data }) => [...new Uint16Array(new Uint8Array(data).buffer)];

function folderWith(values) {
  const folder = scratchFolder();
  writeSafetensors(path.join(folder, 'model.safetensors'), [
    floatTensor('odd.weight', [values.length], values, 'BF16'),
  ]);
  return folder;
}

describe('an MTPLX model', async () => {
  const { folder: source } = await toFolder(toyExperts(), { type: 'mlx-4bit', maxShardSize: 60_000 });
  writeJson(source, 'mtplx_runtime.json', { arch_id: 'qwen3-next-mtp' });
  fs.mkdirSync(path.join(source, 'notes'));
  fs.writeFileSync(path.join(source, 'notes', 'card.md'), 'bfloat16\r\n');
  const { folder } = await castFolder(source, { repoId: 'me/mine' });
  const manifest = jsonIn(folder, 'MTPLX_FP16_CONVERSION_MANIFEST.json');

  test('keeps its shards and packed integers, and has no BF16 left', async () => {
    const members = async (at) => (await inspect(at)).files.map((file) => [file.name, file.tensors.map((t) => t.name)]);
    assert.deepEqual(await members(folder), await members(source));
    const [before, after] = await Promise.all([source, folder].map(readTensors));
    for (const [name, tensor] of Object.entries(before)) {
      if (tensor.dtype === 'BF16') assert.equal(after[name].dtype, 'F16', name);
      else assert.deepEqual(after[name], tensor);
    }
  });

  test('has a manifest that is true of the files', () => {
    assert.equal(manifest.repo_id, 'me/mine');
    assert.ok(manifest.safetensors.length > 2);
    for (const entry of manifest.safetensors) {
      for (const [side, at] of Object.entries({ source, output: folder })) {
        const file = path.join(at, entry.name);
        assert.equal(entry[`${side}_sha256`], fileHash(file));
        assert.equal(entry[`${side}_size_bytes`], fs.statSync(file).size);
      }
    }
  });

  test('has its settings patched and its other files copied', () => {
    assert.equal(jsonIn(folder, 'config.json').text_config.torch_dtype, 'float16');
    assert.deepEqual(jsonIn(folder, 'config.json').quantization, jsonIn(source, 'config.json').quantization);
    const runtime = jsonIn(folder, 'mtplx_runtime.json');
    assert.deepEqual([runtime.arch_id, runtime.precision_variant], ['qwen3-next-mtp', 'fp16']);
    for (const name of ['notes/card.md', 'tokenizer.json']) {
      assert.equal(fileHash(path.join(folder, name)), fileHash(path.join(source, name)));
    }
  });
});

describe('values', () => {
  const LARGE = [65280, 65536, -1e30];

  test('are counted by what became of them', async () => {
    const source = folderWith([0, 1, 2 ** -24, 3 * 2 ** -25, 2 ** -30, -(2 ** -40), 65536]);
    const { folder } = await castFolder(source, { overflow: 'clamp' });
    const counts = { exact: 3, rounded: 1, flushedToZero: 2, overflowed: 1 };
    assert.deepEqual(jsonIn(folder, 'weightsmith.receipt.json').values, counts);
    assert.equal(jsonIn(folder, 'conversion_manifest.json').summary.converted_bf16_to_fp16, 1);
  });

  test('that overflow are an error that names the tensor and the ways out', async () => {
    const destination = scratchPath('out');
    await refuses(cast(folderWith(LARGE), destination), 'overflow', /odd\.weight/, /--overflow/);
    assertNothingWritten(destination);
  });

  for (const [overflow, expected] of Object.entries({
    clamp: [0x7bf8, 0x7bff, 0xfbff],
    keep: [0x7bf8, 0x7c00, 0xfc00],
  })) {
    test(`that overflow follow --overflow ${overflow}`, async () => {
      const destination = scratchPath('out');
      const { stdout } = await commandLine(['cast', folderWith(LARGE), destination, '--overflow', overflow, '--json']);
      assert.deepEqual(warningCodes(JSON.parse(stdout)), ['overflow']);
      assert.deepEqual(wordsOf((await readTensors(destination))['odd.weight']), expected);
    });
  }
});

test('to F32 and back changes nothing, and the index states each size', async () => {
  const { folder: source } = await toFolder(toyLlama(), { maxShardSize: 1e6 });
  const wide = (await castFolder(source, { to: 'f32' })).folder;
  const back = (await castFolder(wide, { from: 'float32', to: 'BF16' })).folder;
  const sizeOf = (folder) => jsonIn(folder, 'model.safetensors.index.json').metadata.total_size;
  assert.equal(sizeOf(wide), 2 * sizeOf(source));
  assert.deepEqual(await readTensors(back), await readTensors(source));
});

test('a destination inside the source is not read as part of it', async () => {
  const source = toyLlama();
  const castInside = async () => (await cast(source, path.join(source, 'f16'), { force: true })).files;
  assert.deepEqual(await castInside(), await castInside());
});

test('a model with nothing to cast gets a warning', async () => {
  assert.deepEqual(warningCodes(await castFolder(toyLlama({ dtype: 'F16' }))), ['not-cast']);
});

test('requests that make no sense are refused', async () => {
  const source = toyLlama();
  await refuses(castFolder(source, { to: 'bf16' }), 'usage', /both bf16/);
  await refuses(castFolder(source, { to: 'q8_0' }), 'usage', /--to takes/);
  await refuses(cast(source, scratchPath('out.safetensors')), 'usage', /writes a folder/);
  await refuses(castFolder((await toGguf(source)).file), 'usage', /not a safetensors model/);
});
