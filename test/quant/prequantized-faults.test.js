import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect, readValues } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { jsonIn, toFolder } from '../support/mlx.js';
import { fingerprints, toGguf } from '../support/models.js';
import { publishedFolder } from '../support/quantized-sources.js';

const without = (ending) => (tensors) => tensors.filter(({ name }) => !name.endsWith(ending));
const changing = (ending, change) => (tensors) => {
  change(tensors.find(({ name }) => name.endsWith(ending)));
  return tensors;
};
const scheme = (weights) => ({ config_groups: { group_0: { targets: ['Linear'], weights } } });

const NOT_DECODED = [
  ['gptq 4', { quant_method: 'aqlm' }, /says aqlm, and only auto-round, awq, .* and mxfp4 are decoded/],
  ['fp8 blocks', { quant_method: null }, /names no quant_method/],
  ['gptq 4', { checkpoint_format: 'marlin' }, /marlin/],
  ['gptq 4', { bits: 5 }, /5-bit GPTQ/],
  ['gptq 4', { pack_dtype: 'int16' }, /int16/],
  ['gptq 4', { dynamic: { '(?!x).*': { bits: 8 } } }, /lookaround/],
  ['awq', { version: 'gemv_fast' }, /gemv_fast/],
  ['awq', { backend: 'llm-awq' }, /llm-awq/],
  ['packed 4', { format: 'marlin-24' }, /marlin-24/],
  ['packed 4', { sparsity_config: { format: 'sparse-24-bitmask' } }, /sparse-24-bitmask/],
  ['packed 4', { transform_config: { config_groups: { R1: { type: 'hadamard' } } } }, /transform_config/],
  ['packed 4', { config_groups: {} }, /no group .* names layer.up_proj/],
  ['modelopt nvfp4', { quant_algo: 'NVFP4_AWQ' }, /NVFP4_AWQ/],
  ['fp8 blocks', {}, /no weight_scale/, without('scale_inv')],
  ['fp8 blocks', {}, /is I8/, changing('.weight', (codes) => Object.assign(codes, { dtype: 'I8' }))],
  ['bitsandbytes int8', {}, /weight_format is 2/, changing('format', ({ data }) => data.fill(2))],
  ['mlx mxfp4', { mode: 'mxfp6' }, /MLX's mxfp6 mode/],
  ['gptq 4', { quant_method: 'fp8' }, /qweight|qzeros/],
];

for (const [name, settings, pattern, edit] of NOT_DECODED) {
  test(`${name} is inspected, but not converted, where it matches ${pattern}`, async () => {
    const folder = await publishedFolder(name, settings, edit);
    assert.deepEqual(warningCodes(await inspect(folder)), ['packed-weights']);
    await refuses(toFolder(folder, { type: 'bf16' }), 'unsupported', /cannot be dequantized/, pattern);
    await refuses(toGguf(folder), 'unsupported', pattern);
  });
}

test('what is not decoded is resharded whole', async () => {
  for (const source of [
    await publishedFolder('gptq 4', { quant_method: 'aqlm' }),
    await publishedFolder('mlx mxfp4', { mode: 'mxfp6' }),
  ]) {
    const { folder } = await toFolder(source);
    assert.deepEqual(await fingerprints(folder), await fingerprints(source));
    assert.deepEqual(jsonIn(folder, 'config.json'), jsonIn(source, 'config.json'));
  }
});

const MISFITS = [
  ['mlx mxfp4', { mode: 'nvfp4', group_size: 16 }, /expected U8 \[8, 4\] for nvfp4's groups of 16/],
  ['gptq 4', { bits: 8 }, /qweight of I32 \[8, 32\]; expected I32 \[16, 32\] for 64 inputs of 8 bits/],
  ['gptq 4', { group_size: 64 }, /scales of F16 \[2, 32\]; expected F16 \[1, 32\]/],
  ['gptq 4', {}, /lacks layer.up_proj.qzeros/, without('qzeros')],
  ['gptq act-order', {}, /lacks layer.up_proj.g_idx/, without('g_idx')],
  ['gptq act-order', { desc_act: false }, /g_idx that puts column \d+ in group 1, .* Set desc_act/],
  [
    'gptq act-order',
    {},
    /column 0 in group 9, but its groups are 0 to 1/,
    changing('g_idx', ({ data }) => data.writeInt32LE(9)),
  ],
  ['gptq 4', {}, /scales of F16 \[32, 2\]/, changing('scales', ({ shape }) => shape.reverse())],
  ['awq', { group_size: 64 }, /scales of F16 \[2, 32\]/],
  ['awq', { zero_point: false }, /zero point of \d+, but its config says that all are 8/],
  ['packed 4', scheme({ num_bits: 8, group_size: 32 }), /weight_packed of I32 \[12, 8\]/],
  ['packed 4 asymmetric', {}, /lacks .*weight_zero_point/, without('zero_point')],
  ['packed 4 padded', {}, /for 4294967295 inputs/, changing('shape', ({ data }) => data.fill(255))],
  ['fp8 blocks', { weight_block_size: [8, 32] }, /expected F32 \[1, 2\] for one to each 8 x 32/],
  ['fp8 blocks', { weight_block_size: null }, /no weight_block_size/],
  ['modelopt nvfp4', {}, /lacks .*weight_scale_2/, without('scale_2')],
  ['gpt-oss', {}, /lacks experts.down_proj_scales/, without('scales')],
  ['bitsandbytes int8', {}, /lacks layer.up_proj.SCB/, without('SCB')],
  ['mlx mxfp4', {}, /lacks layer.up_proj.scales/, without('scales')],
];

for (const [name, settings, pattern, edit] of MISFITS) {
  test(`${name} is bad where it matches ${pattern}`, async () => {
    const folder = await publishedFolder(name, settings, edit);
    await refuses(readValues(folder), 'bad-quantization', /model.safetensors: the quantized weight/, pattern);
  });
}

test('a fault that only a worker can see keeps its code', async () => {
  const folder = await publishedFolder('gptq act-order', { desc_act: false });
  await refuses(toFolder(folder, { type: 'f16' }), 'bad-quantization', /g_idx/);
});

test('settings that make no sense name their key', async () => {
  await refuses(
    inspect(await publishedFolder('fp8 blocks', { weight_block_size: [0] })),
    'bad-config',
    /weight_block_size/,
  );
  await refuses(inspect(await publishedFolder('gptq 4', { group_size: 0 })), 'bad-config', /group_size/);
  await refuses(inspect(await publishedFolder('gptq 4', { dynamic: { '(': {} } })), 'bad-config', /pattern \(/);
});
