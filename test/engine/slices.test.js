// Units that are large enough to be read and written in several slices.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { rowsPerSlice } from '../../dist/engine/slices.js';
import { readValues } from '../../dist/index.js';
import { toFolder } from '../support/mlx.js';
import { toyLlama } from '../support/models.js';

const HEAD = 'lm_head.weight';
const headOf = async (folder) => (await readValues(folder, [HEAD])).get(HEAD).values;

test('a weight of several subtensors is written and read in slices', async () => {
  const source = toyLlama({ config: { vocab_size: 5000 } });
  const original = await headOf(source);
  assert.ok(original.length > 2 * 2 ** 19);
  const { folder: quantized } = await toFolder(source, { type: 'mlx-8bit' });
  // `readValues` knows nothing of slices.
  const decoded = await headOf(quantized);
  const largest = original.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  assert.ok(decoded.every((value, index) => Math.abs(value - original[index]) < largest / 50));
  const { folder: widened } = await toFolder(quantized, { type: 'f32' });
  assert.deepEqual(await headOf(widened), decoded);
});

test('slices hold whole blocks and shuffled groups', () => {
  const rowsOf = (columns, shuffle) =>
    rowsPerSlice({ extent: {}, rows: Math.floor(2 ** 21 / columns), columns }, shuffle);
  assert.equal(rowsOf(4096), 128);
  assert.equal(rowsOf(4096, { width: 4096, order: new Array(96) }), 192);
  assert.equal((rowsOf(800) * 800) % 256, 0);
});
