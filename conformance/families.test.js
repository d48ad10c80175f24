// Every family, to GGUF and MLX and back, must compute as transformers computes its source. The judges are
// llama.cpp v0.9.0 and mlx-lm 0.32.2.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert, diff, inspect, list, verify } from '../dist/index.js';
import { fingerprints, toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { askJudges, PLAIN_FAMILIES, plannedModel, WIDE_FAMILIES } from './families.js';
import { assertSamePrediction, llamaLogits, relativeError } from './reference.js';
import { newLlama } from './tools.js';

const text = 'Seven barges drifted past';
const TOLERANCE = 5e-3;
/** mlx-lm lacks something that these models use, and the conversion must say so. */
const DEPARTS_IN_MLX = ['gemma2', 'ernie4_5_moe'];
/** mlx-lm has the family, but would compute these models otherwise. */
const REFUSED_FOR_MLX = { jamba: /num_experts = 4, but mlx-lm/ };

const models = PLAIN_FAMILIES.map((name) => plannedModel(name));
const wideModels = WIDE_FAMILIES.map((name) => plannedModel(name, 'bf16'));
const prepared = askJudges([
  ...models.map((model) => [model.build, { task: 'transformers_logits', folder: model.folder, text }, model.convert]),
  ...wideModels.map((model) => [model.build, model.convert]),
]);

const { architectures } = await list('architectures');

/** A failure is kept for the test that needs the folder. */
async function folderFrom(source, options) {
  const folder = scratchPath('folder');
  return convert(source, folder, options).then(
    ({ warnings }) => ({ folder, warnings }),
    (error) => ({ folder, error }),
  );
}

for (const model of models) {
  const toMlx = await folderFrom(model.folder, { to: 'mlx', type: 'f32' });
  const fromGguf = await folderFrom(model.converted, { to: 'hf' });
  const isInMlx = !(REFUSED_FOR_MLX[model.name] ?? /^mlx-lm cannot run/).test(toMlx.error?.message);
  model.folders = [{ title: "transformers runs the converter's GGUF, made a folder", ...fromGguf }];
  if (!isInMlx) continue;
  model.folders.push(
    { title: 'mlx-lm runs our MLX folder', task: 'mlx_logits', ...toMlx },
    { title: 'transformers runs our MLX folder, converted back', ...(await folderFrom(toMlx.folder, { to: 'hf' })) },
  );
}
const answers = askJudges(
  models.map(({ folders }) => folders.map(({ task = 'transformers_logits', folder }) => ({ task, folder, text }))),
);

for (const [index, model] of models.entries()) {
  const [built, expected, converted] = prepared[index];

  test(`${model.name}: llama.cpp runs our GGUF`, async (context) => {
    built();
    const { file } = await toGguf(model.folder, { type: 'f32' });
    assertSamePrediction(context, llamaLogits(file, text, newLlama), expected(), TOLERANCE);
  });

  test(`${model.name}: verify and diff find nothing amiss`, async () => {
    const { file } = await toGguf(model.folder, { type: 'f32' });
    for (const output of [file, ...model.folders.filter(({ task }) => task).map(({ folder }) => folder)]) {
      assert.deepEqual((await verify(output)).findings, []);
      assert.equal((await diff(model.folder, output)).differs, false);
    }
  });

  for (const [at, { title, task, error, warnings }] of model.folders.entries()) {
    test(`${model.name}: ${title}`, (context) => {
      if (at === 0) converted();
      if (error) throw error;
      const answer = answers[index][at]();
      if (task === 'mlx_logits' && DEPARTS_IN_MLX.includes(model.name)) {
        assert.ok(warnings.some(({ code }) => code === 'setting-ignored'));
        assert.ok(relativeError(answer.logits, expected().logits) > TOLERANCE);
        context.diagnostic('it departs, with a warning');
      } else assertSamePrediction(context, answer, expected(), TOLERANCE);
    });
  }
}

for (const [index, model] of wideModels.entries()) {
  test(`${model.name}: Q4_K_M has the tensors of the converter and llama-quantize`, async () => {
    for (const job of prepared[models.length + index]) job();
    const theirs = scratchPath('theirs.gguf');
    newLlama('llama-quantize', model.converted, theirs, 'q4_k_m', 1);
    const { file } = await toGguf(model.folder, { type: 'q4_k_m' });
    assert.deepEqual(await fingerprints(file), await fingerprints(theirs));
  });
}

test('every listed family has a model here, in logits.test.js or in encoders.test.js', {
  skip: Boolean(process.env.FAMILIES),
}, async () => {
  const tried = new Set(['gpt2', 'dbrx', 'bert', 'modern-bert', 'nomic-bert', 'gemma-embedding']);
  for (const { converted } of models) tried.add((await inspect(converted)).architecture);
  const untried = architectures.filter(({ gguf }) => !gguf.some((name) => tried.has(name)));
  assert.deepEqual(untried, []);
});
