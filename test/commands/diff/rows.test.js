import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert, diff } from '../../../dist/index.js';
import { writeModel } from '../../../examples/sample/model.js';
import { normalSource } from '../../../examples/sample/random.js';
import { faultsOf } from '../../support/diff.js';
import { floatTensor, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';

const SPOILERS = {
  'self_attn.q_proj': (row) => row.fill(0),
  'self_attn.k_proj': (row) => row.map((value) => -value),
  'self_attn.o_proj': (row) => row.toReversed().map((value) => 2 * value),
  'mlp.up_proj': (row) => row.map((value) => 4 * value),
  'mlp.down_proj': (row) => row.fill(0),
};
const nameOf = (module) => `model.layers.0.${module}.weight`;

function withSpoiledRows(tensors) {
  return tensors.map((tensor) => {
    const spoil = Object.entries(SPOILERS).find(([module]) => nameOf(module) === tensor.name)?.[1];
    if (!spoil) return tensor;
    const values = new Float32Array(new Uint8Array(tensor.data).buffer);
    const [, columns] = tensor.shape;
    values.set(spoil(values.slice(37 * columns, 38 * columns)), 37 * columns);
    return floatTensor(tensor.name, tensor.shape, values);
  });
}

const model = { config: { num_hidden_layers: 1 }, dtype: 'F32' };
const [sound, spoiled] = [toyLlama(model), toyLlama({ ...model, edit: withSpoiledRows })];

for (const type of ['q4_k_m', 'q4_0', 'q2_k', 'tq2_0', 'mlx-2bit', 'bnb-nf4']) {
  test(`one spoiled row is found through ${type}, and nothing else`, async () => {
    const output = scratchPath(type.includes('-') ? 'out' : 'out.gguf');
    await convert(spoiled, output, { type, threads: 1 });
    const faults = faultsOf(await diff(sound, output, { threads: 1 }));
    assert.deepEqual(Object.keys(faults).sort(), Object.keys(SPOILERS).map(nameOf).sort());
    assert.equal(faults[nameOf('self_attn.q_proj')], 'local-damage');
  });
}

test('a faint row is found too, and a long one that spans do not divide', async () => {
  const [rows, columns] = [16, 2560];
  const values = normalSource(1)(new Float32Array(rows * columns), 0.05);
  const withRow = (factor) => {
    const scaled = values.map((value, index) => (Math.floor(index / columns) === 1 ? factor * value : value));
    const weight = floatTensor('a.weight', [rows, columns], scaled);
    return writeModel(scratchPath('bag'), { quantization: { bits: 4, group_size: 64 } }, [weight]);
  };
  const [faint, zeroed] = [withRow(0.02), scratchPath('out')];
  await convert(withRow(0), zeroed, { type: 'mlx-2bit' });
  const { weights } = await diff(faint, zeroed);
  assert.deepEqual([weights[0].dtypeB?.slice(0, 4), weights[0].cause], ['MLX2', 'local-damage']);
});
