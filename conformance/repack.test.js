// Where grids coincide, gguf-py and mlx must decode the two sides of a conversion to the very same values.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { recipeFile, toFolder } from '../test/support/mlx.js';
import { toGguf, toyLlama } from '../test/support/models.js';
import { toyModel } from '../test/vectors/architectures/cases.js';
import { mlxConvert, mlxRun } from './mlx-reference.js';
import { referenceQuantize, relativeError, script } from './reference.js';
import { mlxPython } from './tools.js';

const llama = toyLlama();
const { file: floats } = await toGguf(llama);
const pairs = [];

for (const type of ['Q4_0', 'Q4_1', 'Q5_0', 'Q5_1', 'Q8_0']) {
  const source = referenceQuantize(floats, type, '--pure');
  pairs.push({ title: `${type} to MLX`, source, output: (await toFolder(source, { to: 'mlx' })).folder });
}

const GRIDS = [
  [4, 32],
  [4, 64],
  [5, 128],
];
const byMlxLm = mlxConvert(GRIDS.map(([bits, group]) => ({ source: llama, bits, group })));
for (const [index, [bits, group]] of GRIDS.entries()) {
  const { folder: source } = byMlxLm[index];
  pairs.push({
    title: `MLX's ${bits} bits in groups of ${group} to GGUF`,
    source,
    output: (await toGguf(source)).file,
  });
}
const narrower = await toFolder(byMlxLm[1].folder, { type: 'mlx-4bit-g32' });
pairs.push({ title: 'groups of 64 to groups of 32', source: byMlxLm[1].folder, output: narrower.folder });

const experts = await toGguf(toyModel('mixtral'), { recipe: recipeFile('ffn_\\w+_exps=mxfp4', 'token_embd=q8_0') });
const mixed = await toFolder(experts.file, { to: 'mlx' });
pairs.push({ title: 'MXFP4 beside Q8_0 to MLX', source: experts.file, output: mixed.folder });

const locations = pairs.flatMap(({ source, output }) => [source, output]);
const digests = JSON.parse(mlxPython(script('quantized_values.py'), ...locations));

for (const [index, { title }] of pairs.entries()) {
  test(title, () => {
    assert.ok(digests[2 * index].length > 0);
    assert.deepEqual(digests[2 * index + 1], digests[2 * index]);
  });
}

test('mlx-lm runs a model of two modes as it runs its decoded weights', async () => {
  const { folder: decoded } = await toFolder(experts.file, { to: 'mlx', type: 'f32' });
  const results = mlxRun([mixed.folder, decoded].map((folder) => ({ folder, ids: [72, 280, 105], widen: true })));
  const [actual, expected] = [...results.values()];
  assert.deepEqual([actual.error, expected.error], [undefined, undefined]);
  assert.ok(relativeError(actual.logits, expected.logits) < 0.01);
});
