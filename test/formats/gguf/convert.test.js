import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../../support/command.js';
import { ggufWith, stringEntry, u32Entry } from '../../support/gguf.js';
import {
  fileHash,
  fingerprints,
  floatsOf,
  floatTensor,
  readTensors,
  toGguf,
  toyGpt2,
  toyLlama,
} from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { CASES } from '../../vectors/models/cases.js';
import { EXPECTED, expectedFingerprints } from '../../vectors/models/index.js';

for (const [name, { build, types }] of Object.entries(CASES)) {
  describe(`${name} gives the tensors and settings of the converter and llama-quantize`, () => {
    const folder = build();
    for (const type of types) {
      test(type, async () => {
        const { file } = await toGguf(folder, { type });
        assert.deepEqual(Object.entries(await fingerprints(file)), Object.entries(expectedFingerprints(name, type)));
        const { metadata } = await inspect(file);
        const settings = Object.entries(metadata).filter(([key]) => !/^(general|tokenizer)\./.test(key));
        assert.deepEqual(Object.fromEntries(settings), EXPECTED.models[name].settings);
        assert.equal(metadata['general.file_type'], EXPECTED.models[name].types[type].fileType);
      });
    }
  });
}

test('without a type, floats are kept and vectors become F32', async () => {
  const { file } = await toGguf(toyLlama());
  assert.deepEqual(await fingerprints(file), expectedFingerprints('llama', 'bf16'));
  assert.equal((await inspect(file)).metadata['general.file_type'], 32);
});

test('a GGUF source quantizes to the same file as its folder', async () => {
  const folder = toyLlama();
  const twoSteps = await toGguf((await toGguf(folder)).file, { type: 'Q4_K' });
  assert.equal(fileHash(twoSteps.file), fileHash((await toGguf(folder, { type: 'q4_k_m' })).file));
});

test('threads, memory, sharding and the names of source and destination do not change a byte', async () => {
  const config = { vocab_size: 20_000, num_hidden_layers: 1 };
  const first = await toGguf(toyLlama({ config }), { type: 'q5_0', threads: 1, memory: 2 ** 28 });
  const other = scratchPath('another name.GGUF');
  await convert(toyLlama({ config, shards: 3 }), other, { type: 'q5_0', threads: 3 });
  assert.equal(fileHash(other), fileHash(first.file));
});

test('a dry run gives the layout of the real one and writes nothing', async () => {
  const folder = toyLlama();
  const planned = await toGguf(folder, { type: 'q3_k_m', dryRun: true });
  assertNothingWritten(planned.file);
  const { files } = await inspect((await toGguf(folder, { type: 'q3_k_m' })).file);
  const layout = ({ name, dtype, shape, offset, bytes }) => ({ name, dtype, shape, offset, bytes });
  assert.deepEqual(
    planned.files.map((file) => ({ ...file, tensors: file.tensors.map(layout) })),
    files,
  );
});

describe('rows that do not fit the type', () => {
  const folder = CASES['rows of 288 and 100'].build();

  test('each fallback is named in the plan', async () => {
    const { warnings } = await toGguf(folder, { type: 'q4_k_m', dryRun: true });
    const text = warnings
      .filter(({ code }) => code === 'type-fallback')
      .map(({ message }) => message)
      .join('\n');
    assert.match(text, /will be Q5_0: rows of 288 do not fit Q4_K/);
    assert.match(text, /blk\.0\.ffn_down\.weight\) will be F16: rows of 100/);
  });

  test('strict mode refuses them', () =>
    refuses(toGguf(folder, { type: 'q4_k_m', strict: true }), 'type-fallback', /rows of 288/));

  test('Q8_0, on which llama-quantize aborts, falls back to F16', async () => {
    const tensors = await readTensors((await toGguf(folder, { type: 'q8_0' })).file);
    assert.deepEqual([tensors['blk.0.ffn_up.weight'].dtype, tensors['blk.0.ffn_down.weight'].dtype], ['Q8_0', 'F16']);
  });
});

describe('quantized sources', async () => {
  const { file } = await toGguf(toyLlama(), { type: 'q8_0' });

  test('a second quantization needs consent, and is then a warning', async () => {
    await refuses(toGguf(file, { type: 'q4_0' }), 'requantize', /--allow-requantize/);
    assert.deepEqual(warningCodes(await toGguf(file, { type: 'q4_0', allowRequantize: true })), ['requantize']);
  });

  test('tensors that keep their type are copied', async () => {
    assert.equal(fileHash((await toGguf(file, { type: 'q8_0' })).file), fileHash(file));
    assert.equal(fileHash((await toGguf(file)).file), fileHash(file));
  });

  test('a type without a decoder is copied, but not converted', async () => {
    const data = Buffer.alloc(2 * 256, 7);
    const source = ggufWith({ tensors: [{ name: 'a.weight', shape: [2, 256], type: 24, data }] });
    assert.deepEqual((await readTensors((await toGguf(source)).file))['a.weight'].data, data);
    await refuses(toGguf(source, { type: 'f16' }), 'unsupported', /a\.weight is I8/);
  });

  test('a quantized safetensors model is refused by name', () => {
    const folder = toyLlama({ written: { quantization_config: { quant_method: 'aqlm' } } });
    return refuses(toGguf(folder), 'unsupported', /aqlm/);
  });
});

test('a GGUF of any architecture keeps its metadata and alignment', async () => {
  const entries = [
    stringEntry('general.architecture', 'novel'),
    u32Entry('general.alignment', 64),
    stringEntry('note', '\ufeffé'),
  ];
  const tensors = ['a.weight', 'b.weight'].map((name) => floatTensor(name, [3, 32], Array(96).fill(1)));
  const { file } = await toGguf(ggufWith({ version: 2, entries, tensors, alignment: 64 }), {
    type: 'q4_0',
    name: 'Mine',
  });
  const { metadata, files } = await inspect(file);
  assert.deepEqual([metadata.note, metadata['general.name']], ['\ufeffé', 'Mine']);
  assert.deepEqual(
    files[0].tensors.map(({ dtype, offset }) => [dtype, offset % 64]),
    [
      ['Q4_0', 0],
      ['Q4_0', 0],
    ],
  );
});

test('names of 63 bytes are written, and longer ones are read but never clipped', async () => {
  const withNames = (...names) => ggufWith({ tensors: names.map((name) => floatTensor(name, [1], [1])) });
  const longest = 'n'.repeat(63);
  assert.deepEqual(Object.keys(await readTensors((await toGguf(withNames(longest))).file)), [longest]);

  const twins = withNames(`${longest}a`, `${longest}b`);
  assert.deepEqual(Object.keys(await readTensors(twins)), [`${longest}a`, `${longest}b`]);
  assert.deepEqual(warningCodes(await inspect(twins)), ['name-too-long']);
  await refuses(toGguf(twins, { dryRun: true }), 'name-too-long', /64 bytes/);
  await refuses(toGguf(withNames('é'.repeat(32))), 'name-too-long', /64 bytes/);
});

describe('back to safetensors', () => {
  for (const [name, folder] of [
    ['grouped-query Llama', CASES['numbered rows'].build()],
    ['GPT-2', toyGpt2()],
  ]) {
    test(`${name} comes back exactly`, async () => {
      const back = scratchPath('back.safetensors');
      const result = await convert((await toGguf(folder)).file, back);
      assert.deepEqual(await fingerprints(back), await fingerprints(folder));
      assert.deepEqual(warningCodes(result), []);
    });
  }

  test('quantized matrices are decoded, then transposed or reordered', async () => {
    for (const [folder, name] of [
      [toyGpt2(), 'transformer.h.1.mlp.c_fc.weight'],
      [toyLlama({ dtype: 'F32' }), 'model.layers.1.self_attn.k_proj.weight'],
    ]) {
      const back = scratchPath('back');
      const result = await convert((await toGguf(folder, { type: 'q8_0' })).file, back);
      assert.ok(warningCodes(result).includes('dequantized'));
      const [before, after] = [floatsOf((await readTensors(folder))[name]), floatsOf((await readTensors(back))[name])];
      // Values stay below 0.18, and Q8_0 rounds to half of a 127th of that.
      assert.ok(before.every((value, index) => Math.abs(value - after[index]) < 1e-3));
    }
  });

  test('an unknown architecture keeps its names, and says so', async () => {
    const back = scratchPath('back.safetensors');
    const result = await convert(ggufWith({ tensors: [floatTensor('blk.0.odd', [2], [1, 2])] }), back);
    assert.deepEqual([...floatsOf((await readTensors(back))['blk.0.odd'])], [1, 2]);
    assert.deepEqual(warningCodes(result), ['unknown-architecture']);
  });
});
