import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../../support/command.js';
import { fileWith } from '../../support/gguf.js';
import {
  fingerprints,
  floatsOf,
  floatTensor,
  readTensors,
  safetensorsWith,
  startingWith,
  toGguf,
  toyGpt2,
  toyLlama,
} from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { EXPECTED } from '../../vectors/models/index.js';

async function toFile(source, options) {
  const file = scratchPath('out.safetensors');
  return { file, ...(await convert(source, file, options)) };
}
const readText = (...parts) => fs.readFileSync(path.join(...parts), 'utf8');
const halvesOf = ({ data }) => [...new Uint16Array(new Uint8Array(data).buffer)];

describe('every dtype', () => {
  const libraryBytes = Buffer.from(EXPECTED.everySafetensorsDtype, 'base64');
  const libraryFile = fileWith(libraryBytes, 'library.bin');

  test("shuffled tensors are written as the safetensors library's exact file", async () => {
    const tensors = Object.entries(await readTensors(libraryFile)).map(([name, tensor]) => ({ name, ...tensor }));
    assert.equal(tensors.length, 25);
    assert.deepEqual(fs.readFileSync((await toFile(safetensorsWith(tensors.reverse()))).file), libraryBytes);
  });

  test('6-bit floats, and 4-bit rows that end within a byte, are copied', async () => {
    const source = safetensorsWith([
      { name: 'a', dtype: 'F6_E2M3', shape: [2, 2], data: Buffer.of(1, 2, 3) },
      { name: 'b', dtype: 'F6_E3M2', shape: [4], data: Buffer.of(4, 5, 6) },
      { name: 'c', dtype: 'F4', shape: [2, 3], data: Buffer.of(7, 8, 9) },
    ]);
    assert.deepEqual(await readTensors((await toFile(source)).file), await readTensors(source));
  });

  test('a cast changes the wide floats and nothing else', async () => {
    const result = await toFile(libraryFile, { type: 'f32' });
    const [before, after] = [await readTensors(libraryFile), await readTensors(result.file)];
    for (const [name, tensor] of Object.entries(before)) {
      if (['F64', 'F16', 'BF16'].includes(tensor.dtype)) assert.equal(after[name].dtype, 'F32');
      else assert.deepEqual(after[name], tensor);
    }
    assert.deepEqual(warningCodes(result), ['not-cast']);
  });
});

test('data starts right after a header of any length', async () => {
  for (let padding = 0; padding < 8; padding++) {
    const source = safetensorsWith([floatTensor('x', [3], [1, -2, 0.5])], { padding, metadata: null });
    const { file } = await toFile(source, { type: 'f16' });
    assert.deepEqual(halvesOf((await readTensors(file)).x), [0x3c00, 0xc000, 0x3800]);
  }
});

test('a vector longer than a unit of work is cast whole', async () => {
  const values = Float32Array.from({ length: 2 ** 21 + 77 }, (_, index) => index % 251);
  const { file } = await toFile(safetensorsWith([floatTensor('long', [values.length], values, 'BF16')]), {
    type: 'f32',
  });
  assert.ok(Buffer.from(values.buffer).equals((await readTensors(file)).long.data));
});

test('a matrix too large to hold is transposed in bands', async () => {
  const name = 'transformer.h.0.mlp.c_proj.weight';
  const [rows, columns] = [170_000, 64];
  const folder = toyGpt2({ config: { n_layer: 1, n_embd: columns, n_inner: rows } });
  const before = floatsOf((await readTensors(folder))[name]);
  const after = floatsOf((await readTensors((await toGguf(folder)).file))['blk.0.ffn_down.weight']);
  assert.ok(before.every((value, index) => value === after[(index % columns) * rows + Math.floor(index / columns)]));
});

describe('folders', () => {
  test('resharding keeps every tensor and side file, within the limit, under a fresh index', async () => {
    const source = toyLlama({ shards: 7 });
    fs.writeFileSync(path.join(source, 'README.md'), '# Toy');
    fs.writeFileSync(path.join(source, 'empty.txt'), '');
    const output = scratchPath('out');
    const { files } = await convert(source, output, { maxShardSize: 1_000_000 });
    assert.deepEqual(await fingerprints(output), await fingerprints(source));
    const shards = [
      'model-00001-of-00003.safetensors',
      'model-00002-of-00003.safetensors',
      'model-00003-of-00003.safetensors',
    ];
    const others = [
      'model.safetensors.index.json',
      'tokenizer.json',
      'tokenizer_config.json',
      'weightsmith.receipt.json',
    ];
    assert.deepEqual(fs.readdirSync(output).sort(), ['README.md', 'config.json', 'empty.txt', ...shards, ...others]);
    for (const name of ['README.md', 'config.json', 'tokenizer.json'])
      assert.equal(readText(output, name), readText(source, name));
    const dataBytes = files.map(({ tensors }) => tensors.reduce((sum, { bytes }) => sum + bytes, 0));
    assert.ok(Math.max(...dataBytes) <= 1_000_000);
    assert.equal(JSON.parse(readText(output, others[0])).metadata.total_size, 2_669_056);
  });

  test("a config keeps Python's Infinity and NaN, and all else but its dtype", async () => {
    const source = toyLlama();
    const extra =
      '"limit": [0.0, Infinity, -Infinity], "gap": NaN, "note": "Infinity \\"dtype\\": NaN", "seed": 18446744073709551615,';
    const text = readText(source, 'config.json').replace('{', `{${extra}`);
    fs.writeFileSync(path.join(source, 'config.json'), text);
    const output = scratchPath('out');
    await convert(source, output, { type: 'F16' });
    assert.equal(readText(output, 'config.json'), text.replace('"bfloat16"', '"float16"'));
    assert.equal((await toGguf(source, { dryRun: true })).files[0].tensors.length, 21);
  });

  test('a config with a byte-order mark and CRLF, or in UTF-16, reads as a clean one', async () => {
    const source = toyLlama();
    const text = `\ufeff${readText(source, 'config.json').replaceAll('\n', '\r\n')}\r\n\r\n`;
    for (const encoding of ['utf8', 'utf16le']) {
      fs.writeFileSync(path.join(source, 'config.json'), text, encoding);
      const { architecture, warnings } = await inspect(source);
      assert.deepEqual([architecture, warnings], ['llama', []]);
    }
  });

  test('a broken config names its line, and stops only the jobs that need it', async () => {
    const source = toyLlama();
    fs.writeFileSync(path.join(source, 'config.json'), '{\n"a": 1\n"b": 2}');
    assert.deepEqual(warningCodes(await inspect(source)), ['bad-json']);
    await refuses(toGguf(source), 'bad-json', /config\.json is not valid JSON at line 3/);
    assert.deepEqual(await fingerprints((await toFile(source)).file), await fingerprints(source));
  });

  test('beside a named file, strangers are not copied', async () => {
    const source = toyLlama();
    fs.writeFileSync(path.join(source, 'diary.txt'), 'private');
    const { files } = await convert(path.join(source, 'model.safetensors'), scratchPath('out'));
    assert.deepEqual(
      files.slice(2).map(({ name }) => name),
      ['config.json', 'tokenizer.json', 'tokenizer_config.json'],
    );
  });

  test('a quantized model is resharded, but its scales are never cast', async () => {
    const source = safetensorsWith([
      { name: 'a.weight', dtype: 'U8', shape: [2], data: Buffer.of(1, 2) },
      floatTensor('a.weight.absmax', [1], [1]),
    ]);
    assert.deepEqual(await fingerprints((await toFile(source)).file), await fingerprints(source));
    await refuses(toFile(source, { type: 'f16' }), 'unsupported', /a\.weight\.absmax/);
  });
});

describe('values that cannot be stored', () => {
  const TENSOR = 'model.layers.1.mlp.down_proj.weight';
  const withValues = (...values) => toyLlama({ edit: startingWith(TENSOR, values) });
  const OUTPUTS = [
    ['out.gguf', 'q4_k_m'],
    ['out.gguf', undefined],
    ['out', 'f16'],
    ['out.safetensors', 'bf16'],
  ];

  for (const [value, words] of [
    [NaN, /1 NaN value/],
    [-Infinity, /1 infinite value/],
  ]) {
    test(`${value} stops a conversion, names the tensor and leaves nothing`, async () => {
      const source = withValues(value);
      for (const [name, type] of OUTPUTS) {
        const output = scratchPath(name);
        await refuses(
          convert(source, output, { type }),
          'non-finite',
          /model\.safetensors: tensor model\.layers\.1\.mlp\.down_proj/,
          words,
        );
        assertNothingWritten(output);
      }
    });
  }

  test('they pass with a warning in a plain copy, or into floats on request, but never into a quantized type', async () => {
    const source = withValues(-Infinity, 65280);
    assert.deepEqual(warningCodes(await toFile(source)), ['non-finite']);
    const cast = await toFile(source, { type: 'f16', allowNonFinite: true });
    assert.deepEqual(warningCodes(cast), ['non-finite']);
    assert.deepEqual(halvesOf((await readTensors(cast.file))[TENSOR]).slice(0, 2), [0xfc00, 0x7bf8]);
    await refuses(toGguf(source, { type: 'q8_0', allowNonFinite: true }), 'non-finite');
  });

  test('F16 overflow names the tensor and the way out', async () => {
    const output = scratchPath('out.gguf');
    await refuses(convert(withValues(1, 65536), output, { type: 'f16' }), 'overflow', /down_proj.*65536.*65504.*bf16/);
    assertNothingWritten(output);
  });

  test("a value that overflows a block's scale is refused, and a large one that fits is not", async () => {
    await refuses(toGguf(withValues(1e30), { type: 'q4_k_m' }), 'overflow', /down_proj/);
    await refuses(toGguf(withValues(1e7), { type: 'q8_0' }), 'overflow', /Q8_0/);
    assert.deepEqual(warningCodes(await toGguf(withValues(1e6), { type: 'q8_0' })), []);
  });
});
