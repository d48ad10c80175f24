import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, diff, inspect, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { ggufWith, u64 } from '../support/gguf.js';
import { peftAdapter, peftPair } from '../support/lora.js';
import { fileHash, readTensors, toGguf } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const GGML_TYPES = { F32: 0, Q8_0: 8 };
const QKV = { attn_qkv: ['attn_q', 'attn_k', 'attn_v'] };
const DELTA_NET = { attn_qkv_gate: ['attn_qkv', 'attn_gate'], ssm_beta_alpha: ['ssm_beta', 'ssm_alpha'] };

/** The same GGUF with each group of modules end to end, as llama.cpp's converter merges them. */
async function merging(file, merges) {
  const tensors = new Map(Object.entries(await readTensors(file)));
  const [first] = tensors.keys();
  for (const [whole, modules] of Object.entries(merges)) {
    for (const name of [...tensors.keys()].filter((each) => each.includes(`.${modules[0]}.`))) {
      const names = modules.map((module) => name.replace(modules[0], module));
      const parts = names.map((each) => tensors.get(each));
      const rows = parts.reduce((sum, { shape }) => sum + shape[0], 0);
      const data = Buffer.concat(parts.map((part) => part.data));
      for (const each of names) tensors.delete(each);
      tensors.set(name.replace(modules[0], whole), { ...parts[0], shape: parts[0].shape.with(0, rows), data });
    }
  }
  const bytes = fs.readFileSync(file);
  const metadata = bytes.subarray(24, bytes.indexOf(Buffer.concat([u64(first.length), Buffer.from(first)])));
  const entries = Array.from({ length: Number(bytes.readBigUInt64LE(16)) }, () => Buffer.alloc(0)).with(0, metadata);
  const listed = [...tensors].map(([name, { dtype, shape, data }]) => ({ name, shape, data, type: GGML_TYPES[dtype] }));
  return ggufWith({ entries, tensors: listed });
}

describe('a GGUF with merged matrices is read as if they were apart', () => {
  async function weightsOf(source, options) {
    const file = scratchPath('back.safetensors');
    await convert(source, file, options);
    return fileHash(file);
  }

  for (const [family, type, merges] of [
    ['qwen2', 'f32', QKV],
    ['qwen35', 'q8_0', { ...DELTA_NET, ...QKV }],
  ]) {
    test(`${family} in ${type}`, async () => {
      const { file } = await toGguf(toyModel(family), { type });
      const merged = await merging(file, merges);
      assert.equal(await weightsOf(merged), await weightsOf(file));
      const { weights } = await diff(file, merged);
      assert.deepEqual([...new Set(weights.map(({ status }) => status))], ['identical']);
      assert.equal((await verify(merged)).ok, true);
    });
  }

  test('an adapter changes its own rows', async () => {
    const { file } = await toGguf(toyModel('qwen2'), { type: 'f32' });
    const pairs = ['k_proj', 'v_proj'].flatMap((name) => peftPair(`model.layers.0.self_attn.${name}`, 32, 64));
    const lora = peftAdapter(pairs);
    assert.equal(await weightsOf(await merging(file, QKV), { lora }), await weightsOf(file, { lora }));
  });
});

describe('layers with full attention at no regular interval', () => {
  const swap = (name) => name.replace(/(?<=model\.layers\.)[01]/, (layer) => 1 - layer);
  const layer_types = ['full_attention', 'linear_attention'];
  const edit = (tensors) => tensors.map((tensor) => ({ ...tensor, name: swap(tensor.name) }));
  const folder = toyModel('qwen35', { settings: { layer_types }, edit });

  test('are listed in a GGUF, and come back', async () => {
    const { file } = await toGguf(folder);
    assert.deepEqual((await inspect(file)).metadata['qwen35.attention.recurrent_layers'], [false, true, false]);
    const back = scratchPath('back');
    assert.deepEqual(warningCodes(await convert(file, back, { to: 'hf' })), []);
    assert.deepEqual(JSON.parse(fs.readFileSync(`${back}/config.json`)).layer_types, layer_types);
  });

  test('are refused for MLX', () =>
    refuses(convert(folder, scratchPath('mlx'), { to: 'mlx' }), 'unsupported', /layer_types .* mlx-lm/));
});
