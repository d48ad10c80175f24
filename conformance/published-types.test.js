// Families in the quantized types in which they are published, against llama.cpp v0.9.0's converter and mlx-lm.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { diff } from '../dist/index.js';
import { toFolder } from '../test/support/mlx.js';
import { fingerprints, toGguf } from '../test/support/models.js';
import { askJudges, PREQUANTIZED_FAMILIES, plannedModel } from './families.js';
import { assertSamePrediction } from './reference.js';

const text = 'Seven barges drifted past';
const keepsCodes = (name) => name.startsWith('mxfp4');

const models = PREQUANTIZED_FAMILIES.map((name) => plannedModel(name, 'bf16'));
const prepared = askJudges(models.map(({ build, convert }) => [build, convert]));

for (const [index, { name, folder, converted }] of models.entries()) {
  test(`${name}: the GGUF has the converter's tensors`, async () => {
    for (const job of prepared[index]) job();
    const { file } = await toGguf(folder, keepsCodes(name) ? {} : { type: 'bf16' });
    assert.deepEqual(await fingerprints(file), await fingerprints(converted));
    assert.equal((await diff(folder, (await toGguf(folder)).file)).differs, false);
  });

  if (!keepsCodes(name)) continue;

  test(`${name}: the codes come back from the converter's GGUF`, async () => {
    const codesIn = async (location) =>
      Object.entries(await fingerprints(location))
        .filter(([tensor]) => /_(blocks|scales)$/.test(tensor))
        .sort();
    assert.deepEqual(await codesIn((await toFolder(converted, { to: 'hf' })).folder), await codesIn(folder));
  });

  test(`${name}: mlx-lm runs our MLX folder as transformers runs the source`, async (context) => {
    const ours = (await toFolder(folder, { to: 'mlx' })).folder;
    const jobs = [
      { task: 'mlx_logits', folder: ours, text },
      { task: 'transformers_logits', folder, text },
    ];
    const [[actual, expected]] = askJudges([jobs]);
    assertSamePrediction(context, actual(), expected(), 5e-3);
  });
}
