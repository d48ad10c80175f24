// A map's steps against torch's own operations.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { mapped } from '../test/support/maps.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { script } from './reference.js';
import { python } from './tools.js';

const named = (...names) => names.map((name) => `(.*)\\.${name}`);

test('transpose, split, concatenate, stack and cast give the bytes that torch gives', async () => {
  const [source, expected] = [scratchPath('source.safetensors'), scratchPath('expected.safetensors')];
  python(script('map_reference.py'), source, expected);
  const { file } = await mapped(
    source,
    { cast: named('rounded'), to: 'bf16' },
    { transpose: named('matrix', 'qkv', 'expert\\.\\d+', 'rounded') },
    { cast: named('rounded'), to: 'f16' },
    { transpose: named('conv'), axes: [0, 2, 3, 4, 1] },
    { concatenate: named('left', 'right'), to: '$1.wide', axis: -1 },
    { concatenate: named('gate', 'up'), to: '$1.middle', axis: 1 },
    { stack: named('expert\\.\\d+'), to: '$1.experts' },
    { stack: named('real', 'imaginary'), to: '$1.pairs', axis: -1 },
    { split: '(.*)\\.qkv', to: ['$1.q', '$1.k', '$1.v'], sizes: [64, 16, 16], axis: 1 },
    { split: '(.*)\\.chunks', to: '$1.chunk.$#', parts: 3 },
    { split: '(.*)\\.slices', to: '$1.slice.$#', axis: 1 },
  );
  assert.deepEqual(await fingerprints(file), await fingerprints(expected));
});
