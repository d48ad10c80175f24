import assert from 'node:assert/strict';
import { test } from 'node:test';
import { diff } from '../../../dist/index.js';
import { normalSource } from '../../../examples/sample/random.js';
import { allOf, changing, faultsOf, moving, planting, rotary, swapping, withNoise } from '../../support/diff.js';
import { toFolder } from '../../support/mlx.js';
import { floatTensor, safetensorsWith, toGguf, toyGpt2, toyLlama } from '../../support/models.js';
import { toyModel } from '../../vectors/architectures/cases.js';

const ONE_THREAD = { threads: 1 };
const layer = (number, module) => `model.layers.${number}.${module}.weight`;
const swapFirstHeads = (line) => (line < 128 ? (line + 64) % 128 : line);

const PLANTED = [
  [layer(0, 'input_layernorm'), 'constant-offset', (values) => values.map((value) => value + 1)],
  [layer(1, 'input_layernorm'), 'constant-offset', (values) => values.map((value) => value - 1)],
  [layer(0, 'post_attention_layernorm'), 'constant-factor', (values) => values.map((value) => 2 * value)],
  [layer(0, 'mlp.down_proj'), 'constant-factor', (values) => values.map((value) => value / 448)],
  [layer(1, 'mlp.down_proj'), 'all-zeros', (values) => values.fill(0)],
  [layer(0, 'self_attn.o_proj'), 'transposed', moving((row, column) => [column, row])],
  [layer(1, 'self_attn.o_proj'), 'permuted-heads', moving((row, column) => [row, swapFirstHeads(column)])],
  [layer(0, 'self_attn.q_proj'), 'permuted-heads', rotary(64)],
  [layer(1, 'self_attn.q_proj'), 'permuted-heads', moving((row, column) => [(row + 64) % 256, column])],
  [layer(1, 'mlp.gate_proj'), 'swapped-gate-up', swapping('gate', 'up')],
  [layer(1, 'mlp.up_proj'), 'swapped-gate-up', swapping('gate', 'up')],
  [layer(0, 'mlp.up_proj'), 'different', withNoise(0.9)],
  [layer(1, 'post_attention_layernorm'), 'different', withNoise(0.05)],
];

const original = toyLlama();
const damaged = toyLlama({ edit: planting(PLANTED) });
const EXPECTED = Object.fromEntries(PLANTED.map(([name, cause]) => [name, cause]));

test('each planted fault is named between two folders, and nothing else is blamed', async () => {
  const result = await diff(original, damaged, ONE_THREAD);
  assert.deepEqual([faultsOf(result), result.differs], [EXPECTED, true]);
  const explained = (name) => result.weights.find((weight) => weight.name === name).explanation;
  assert.match(explained(layer(1, 'input_layernorm')), /^B is A minus 1, as when a norm/);
  assert.match(explained(layer(0, 'mlp.down_proj')), /^B is A times 0\.0022/);
  assert.match(explained(layer(0, 'self_attn.q_proj')), /^B interleaves the halves of each head of 64 rows/);
  assert.match(explained(layer(1, 'self_attn.o_proj')), /^2 of 4 heads of 64 columns/);
});

for (const type of ['q4_k_s', 'mlx-3bit']) {
  test(`each planted fault is named through ${type}`, async () => {
    const { file, folder } = await (type.startsWith('q') ? toGguf : toFolder)(damaged, { type, ...ONE_THREAD });
    assert.deepEqual(faultsOf(await diff(original, file ?? folder, ONE_THREAD)), EXPECTED);
  });
}

test('each planted fault is named when the damaged side is A, and the other is quantized', async () => {
  const { file } = await toGguf(original, { type: 'q4_0', ...ONE_THREAD });
  assert.deepEqual(faultsOf(await diff(damaged, file, ONE_THREAD)), EXPECTED);
});

test('NaN, overflow, swapped weights, a dead row and a light fine-tune are different', async () => {
  const edit = allOf(
    changing(/0.*q_proj/, (values) => values.fill(Number.NaN, 70, 73)),
    changing(/0.*k_proj/, (values) => values.fill(Infinity, 0, 1)),
    changing(/1.*o_proj/, withNoise(0.004)),
    changing(/1.*[kv]_proj/, swapping('k_proj', 'v_proj')),
  );
  const result = await diff(original, toyLlama({ edit }), ONE_THREAD);
  assert.deepEqual(faultsOf(result), {
    [layer(0, 'self_attn.k_proj')]: 'infinite',
    [layer(0, 'self_attn.q_proj')]: 'nan',
    [layer(1, 'self_attn.o_proj')]: 'different',
    [layer(1, 'self_attn.k_proj')]: 'swapped-weights',
    [layer(1, 'self_attn.v_proj')]: 'swapped-weights',
  });
  assert.match(result.weights.find(({ cause }) => cause === 'nan').explanation, /B is NaN in 3 places/);

  const config = { vocab_size: 4000, num_hidden_layers: 1 };
  const dead = toyLlama({ config, edit: changing(/lm_head/, (values) => values.fill(0, 2560, 2816)) });
  const { file } = await toGguf(dead, { type: 'q4_k_m', ...ONE_THREAD });
  assert.deepEqual(faultsOf(await diff(toyLlama({ config }), file, ONE_THREAD)), { 'lm_head.weight': 'local-damage' });
});

test('a halved scale is named even where the grid allows a larger error', async () => {
  const halved = toyLlama({ edit: changing(/0.mlp.up/, (values) => values.map((value) => value / 2)) });
  const result = await diff(original, (await toFolder(halved, { type: 'mlx-2bit', ...ONE_THREAD })).folder, ONE_THREAD);
  assert.deepEqual(faultsOf(result), { [layer(0, 'mlp.up_proj')]: 'constant-factor' });
  const { relativeError, allowedError } = result.weights.find(({ cause }) => cause);
  assert.ok(relativeError < allowedError);
});

test('reordered experts and swapped gates are named, stacked or apart', async () => {
  const edit = allOf(
    changing(/experts\.[02]\.down/, swapping('experts.0', 'experts.2')),
    changing(/experts\.1\.(gate|up)/, swapping('gate', 'up')),
  );
  const { file } = await toGguf(toyModel('qwen3Moe', { edit }), { type: 'q8_0', ...ONE_THREAD });
  const sound = toyModel('qwen3Moe');
  assert.deepEqual(faultsOf(await diff(sound, file, ONE_THREAD)), {
    [layer(0, 'mlp.experts.0.down_proj')]: 'reordered-experts',
    [layer(0, 'mlp.experts.2.down_proj')]: 'reordered-experts',
    [layer(0, 'mlp.experts.1.gate_proj')]: 'swapped-gate-up',
    [layer(0, 'mlp.experts.1.up_proj')]: 'swapped-gate-up',
  });
  assert.deepEqual(faultsOf(await diff(file, sound, ONE_THREAD)), {
    'blk.0.ffn_down_exps.weight': 'reordered-experts',
    'blk.0.ffn_gate_exps.weight': 'swapped-gate-up',
    'blk.0.ffn_up_exps.weight': 'swapped-gate-up',
  });
});

test('swapped halves of a fused gate and up are named', async () => {
  const edit = changing(
    /gate_up/,
    moving((row, column) => [(row + 96) % 192, column]),
  );
  const { file } = await toGguf(toyModel('phi3', { edit }), { type: 'q4_0', ...ONE_THREAD });
  assert.deepEqual(faultsOf(await diff(toyModel('phi3'), file, ONE_THREAD)), {
    [layer(0, 'mlp.gate_up_proj')]: 'swapped-gate-up',
  });
});

test("a Conv1D's lost transpose is named, whether its shape followed or not", async () => {
  const turned = (values, { shape: [rows, columns] }) =>
    values.map((_, index) => values[(index % rows) * columns + Math.floor(index / rows)]);
  const reshaped = (tensors) =>
    tensors.map((each) => (/1.mlp.c_fc.w/.test(each.name) ? { ...each, shape: each.shape.toReversed() } : each));
  const damaged = toyGpt2({ edit: allOf(changing(/c_fc.weight/, turned), reshaped) });
  const { file } = await toGguf(toyGpt2(), { type: 'q8_0', ...ONE_THREAD });
  assert.deepEqual(faultsOf(await diff(file, damaged, ONE_THREAD)), {
    'blk.0.ffn_up.weight': 'transposed',
    'blk.1.ffn_up.weight': 'transposed',
  });
});

test('without a table, a stack of experts is known by its name, and unrelated weights get no cause', async () => {
  const values = normalSource(1)(new Float32Array(3 * 100 * 256), 1);
  const bag = (stack, other) =>
    safetensorsWith([
      floatTensor('ffn.experts.w', [3, 100, 256], stack),
      floatTensor('other', [64, 64], other),
      floatTensor('vector', [64], other.slice(0, 64)),
    ]);
  const rotated = values.map((_, index) => values[(index + 25_600) % values.length]);
  const result = await diff(bag(values, values.slice(0, 4096)), bag(rotated, values.slice(5001, 9097)), ONE_THREAD);
  assert.deepEqual(faultsOf(result), { 'ffn.experts.w': 'reordered-experts', other: 'different', vector: 'different' });
});
