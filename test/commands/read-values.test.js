import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert, readValues } from '../../dist/index.js';
import { refuses } from '../support/command.js';
import { hubForTest } from '../support/hub-server.js';
import { toFolder } from '../support/mlx.js';
import { floatsOf, readTensors, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { dictionary, pickle, tensor, vectorBytes, vectorFile, zipOf } from '../support/torch.js';

const EXPECTED = new Map([
  ['transposed', { dtype: 'F32', shape: [4, 3], values: Float32Array.of(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11) }],
  ['alias', { dtype: 'F32', shape: [6], values: Float32Array.of(0, 1, 2, 3, 4, 5) }],
  ['first', { dtype: 'F32', shape: [6], values: Float32Array.of(0, 1, 2, 3, 4, 5) }],
  ['scalar', { dtype: 'F32', shape: [], values: Float32Array.of(7) }],
  ['empty', { dtype: 'F32', shape: [0, 3], values: Float32Array.of() }],
]);

test('values are read by name or by a test, locally and from the Hub', async (context) => {
  await hubForTest(context, { 'views.pt': vectorBytes('views.pt') });
  for (const source of [vectorFile('views.pt'), 'hf://acme/tiny/views.pt']) {
    assert.deepEqual([...(await readValues(source, [...EXPECTED.keys()]))], [...EXPECTED]);
    const halves = await readValues(source, (name) => name.startsWith('ha'));
    assert.deepEqual([...halves.keys()], ['half']);
    assert.deepEqual([...halves.get('half').values.subarray(0, 8)], [0, 4, 8, 12, 16, 20, 1, 5]);
  }
});

test('a tensor longer than a unit is read whole', async () => {
  const stored = Float32Array.from({ length: 2 ** 21 + 5 }, (_, index) => index);
  const file = zipOf(pickle(tensor({ shape: [stored.length] })), { 0: Buffer.from(stored.buffer) });
  assert.deepEqual((await readValues(file)).get('tensor').values, stored);
});

test('quantized weights are decoded as convert decodes them', async () => {
  const model = toyLlama({ dtype: 'F32' });
  const name = 'model.layers.0.mlp.up_proj.weight';
  const sources = [
    [(await toGguf(model, { type: 'q8_0' })).file, 'blk.0.ffn_up.weight'],
    [(await toFolder(model, { type: 'mlx-4bit' })).folder, name],
  ];
  for (const [source, storedName] of sources) {
    const decoded = scratchPath('out.safetensors');
    await convert(source, decoded, { to: 'hf', type: 'f32' });
    const { values } = (await readValues(source, [storedName])).get(storedName);
    assert.deepEqual(values, floatsOf((await readTensors(decoded))[name]));
  }
});

test('a missing name, an integer tensor and too many values are refused', async () => {
  const file = vectorFile('views.pt');
  await refuses(readValues(file, ['absent']), 'missing-tensor', /no tensor absent/);
  await refuses(readValues(file, 'first'), 'usage', /list of tensor names/);
  await refuses(readValues(file), 'unsupported', /positions is I64/);
  const large = zipOf(pickle(dictionary({ w: tensor({ shape: [2 ** 24 + 1], strides: [0] }) })), { 0: 4 });
  await refuses(readValues(large), 'limit-exceeded', /16,777,217 values/);
});
