// Folders as trainers leave them: transformers runs the source, and llama.cpp and mlx-lm must agree with it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { randomTensors } from '../examples/sample/model.js';
import { writeSafetensors } from '../examples/sample/safetensors.js';
import { readTensors, toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { convertedFolder, mlxRun } from './mlx-reference.js';
import { EXACT, llama, qwen3, qwen35, TEXT, withVision } from './models.js';
import { assertSameLogits, randomModels, relativeError, transformersLogits } from './reference.js';

const TIED = { tie_word_embeddings: true };
const [plain, tiedLlama, tiedQwen, biased, multimodal] = randomModels(
  [llama(), llama(TIED), qwen3(TIED), llama({ attention_bias: true }), withVision(qwen35())].map((config) => ({
    config,
    dtype: 'float32',
  })),
);

/** A copy of a model, after `edit` has changed its list of tensors. */
async function changed(original, edit) {
  const folder = scratchPath('trained');
  fs.cpSync(original, folder, { recursive: true });
  const tensors = Object.entries(await readTensors(original)).map(([name, tensor]) => ({ name, ...tensor }));
  writeSafetensors(path.join(folder, 'model.safetensors'), edit(tensors), { metadata: { format: 'pt' } });
  return folder;
}

const adding =
  (...shapes) =>
  (tensors) => [...tensors, ...randomTensors(shapes, 'F32')];
const renaming = (pattern, to) => (tensors) =>
  tensors.map((each) => ({ ...each, name: each.name.replace(pattern, to) }));
const HEAD = ['lm_head.weight', [300, 256]];
const BIASES = ['self_attn.v_proj', 'mlp.down_proj'].map((module, index) => [
  `model.layers.0.${module}.bias`,
  [128 * (index + 1)],
]);

/** `reference` is what transformers runs, where it cannot run the source. */
const CASES = [
  { name: 'a Llama with a trained head that the config ties', source: await changed(tiedLlama, adding(HEAD)) },
  { name: 'a Qwen3 with such a head', source: await changed(tiedQwen, adding(HEAD)) },
  { name: 'biases that the config rules out', source: await changed(plain, adding(...BIASES)) },
  { name: 'a value head', source: await changed(plain, adding(['v_head.summary.weight', [1, 256]])) },
  {
    name: 'biases that the config asks for in vain',
    source: await changed(biased, (tensors) => tensors.filter(({ name }) => !name.endsWith('o_proj.bias'))),
    reference: await changed(biased, (tensors) =>
      tensors.map((each) =>
        each.name.endsWith('o_proj.bias') ? { ...each, data: new Uint8Array(each.data.length) } : each,
      ),
    ),
  },
  {
    name: "Qwen3.5's vision encoder within its language model",
    source: await changed(multimodal, renaming(/^model\.visual\./, 'model.language_model.visual.')),
    reference: multimodal,
  },
  {
    name: 'wrapped names',
    source: await changed(
      plain,
      renaming(/^(model\.layers\.\d+\.)?/, 'module._orig_mod.$1_checkpoint_wrapped_module.'),
    ),
    reference: plain,
  },
];

const unwrapped = await convertedFolder(CASES.at(-1).source);
const expected = transformersLogits(
  [...CASES.map(({ source, reference }) => reference ?? source), unwrapped].map((folder) => ({ folder, text: TEXT })),
);
const folders = [];
for (const { source } of CASES) folders.push(await convertedFolder(source, { to: 'mlx' }));
const inMlx = mlxRun(folders.map((folder, index) => ({ folder, ids: expected[index].ids })));

for (const [index, { name, source }] of CASES.entries()) {
  test(`${name}: llama.cpp and mlx-lm give transformers' logits`, async (context) => {
    assertSameLogits(context, (await toGguf(source)).file, TEXT, expected[index], EXACT);
    const { error, logits } = inMlx.get(folders[index]);
    assert.equal(error, undefined);
    const mlxError = relativeError(logits, expected[index].logits);
    context.diagnostic(`mlx-lm's relative error ${mlxError.toExponential(1)}`);
    assert.ok(mlxError < EXACT, `relative error ${mlxError}`);
  });
}

test('transformers loads an unwrapped folder as the model that was wrapped', () => {
  assert.deepEqual(expected.at(-1), expected.at(-2));
});
