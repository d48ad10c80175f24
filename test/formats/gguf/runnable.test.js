import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { lacksF32 } from '../../../dist/formats/gguf/runnable.js';
import { convert, editMetadata, fit, quantize } from '../../../dist/index.js';
import { refuses, warningCodes } from '../../support/command.js';
import { ggufWith, stringEntry } from '../../support/gguf.js';
import { floatsOf, readTensors, toGguf, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';

const ONE_THREAD = { threads: 1 };
const DRY_RUN = { dryRun: true };
const plain = (await toGguf(toyLlama(), ONE_THREAD)).file;

async function withKey(key, type, value) {
  const output = scratchPath('edited.gguf');
  await editMetadata(plain, [{ set: key, type, value }], { ...ONE_THREAD, output });
  return output;
}

describe('tensors that llama.cpp runs only as F32', () => {
  const NORM = 'blk.0.attn_norm.weight';
  const source = ggufWith({
    entries: [stringEntry('general.architecture', 'llama')],
    tensors: [
      { name: NORM, shape: [4], type: 1, data: Buffer.from(Uint16Array.of(0x3c00, 0xc000, 0x3800, 0x4200).buffer) },
    ],
  });

  test('convert widens them', async () => {
    for (const type of [undefined, 'q8_0']) {
      const converted = await toGguf(source, { ...ONE_THREAD, type });
      const norm = (await readTensors(converted.file))[NORM];
      assert.deepEqual([norm.dtype, [...floatsOf(norm)]], ['F32', [1, -2, 0.5, 3]]);
      assert.deepEqual(warningCodes(converted), ['widened']);
    }
  });

  test("quantize keeps llama-quantize's bytes, and warns", async () => {
    const result = await quantize(source, scratchPath('out.gguf'), { ...DRY_RUN, type: 'q8_0' });
    assert.deepEqual([result.files[0].tensors[0].dtype, warningCodes(result)], ['F16', ['needs-f32']]);
  });

  test('are vectors, biases and convolutions, but not what is multiplied, looked up or for another program', () => {
    const lacks = ([name, ...shape]) => lacksF32({ name, shape, dtype: 'BF16' });
    const needing = [
      ['blk.1.attn_q.bias', 8],
      ['rope_freqs.weight', 8],
      ['blk.0.ssm_conv1d.weight', 8, 4],
    ];
    const free = [
      ['blk.0.ffn_gate_inp_shexp.weight', 8],
      ['position_embd.weight', 8, 8],
      ['img_in.bias', 8],
    ];
    assert.deepEqual([...needing, ...free].filter(lacks), needing);
  });
});

test('a tokenizer that adds EOS is warned of, with the command that mends it', async () => {
  const folder = toyLlama();
  const file = path.join(folder, 'tokenizer.json');
  const end = '<|endoftext|>';
  const single = [{ Sequence: { id: 'A' } }, { SpecialToken: { id: end } }];
  const json = { ...JSON.parse(fs.readFileSync(file)), post_processor: { type: 'TemplateProcessing', single } };
  fs.writeFileSync(file, JSON.stringify(json));
  const { warnings } = await convert(folder, scratchPath('my model.gguf'), DRY_RUN);
  assert.deepEqual(warningCodes({ warnings }), ['adds-eos']);
  assert.match(warnings[0].message, /weightsmith meta 'my model.gguf' set tokenizer.ggml.add_eos_token false$/);
  const gguf = await withKey('tokenizer.ggml.add_eos_token', 'bool', 'true');
  assert.deepEqual(warningCodes(await quantize(gguf, scratchPath('q.gguf'), { ...DRY_RUN, type: 'q8_0' })), [
    'adds-eos',
  ]);
});

test('rotated weights stay in GGUF, with their keys', async () => {
  const rotated = await withKey('prism.hadamard.block_size', 'uint32', '64');
  const jobs = [
    () => convert(rotated, scratchPath('out')),
    () => convert(rotated, scratchPath('out'), { to: 'mlx' }),
    () => convert(rotated, scratchPath('out.safetensors')),
    () => toGguf(rotated, { lora: 'adapter' }),
    () => fit(rotated, { to: 'mlx', size: 1e6 }),
    () => quantize(rotated, scratchPath('q.gguf'), { type: 'q8_0', pruneLayers: [0] }),
  ];
  for (const job of jobs) await refuses(job(), 'unsupported', /prism\.hadamard/);
  const { file } = await toGguf(rotated, { ...ONE_THREAD, type: 'q8_0' });
  assert.ok(fs.readFileSync(file).includes('prism.hadamard.block_size'));
});

test('keys that a folder has no place for are named', async () => {
  for (const key of ['llama.attention.novelty', 'fork.activation_scale']) {
    const { warnings } = await convert(await withKey(key, 'uint32', '2'), scratchPath('out'), DRY_RUN);
    assert.deepEqual(warningCodes({ warnings }), ['setting-ignored']);
    assert.ok(warnings[0].message.includes(key));
  }
});
