// `--vision`: mlx-vlm 0.8.6 must compute as transformers does, and its own convert must write the same tensors.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert, diff, inspect, verify } from '../dist/index.js';
import { fingerprints } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { askJudges, isChosen, plannedModel } from './families.js';
import { SMOL_VLM } from './models.js';
import { assertSamePrediction, script } from './reference.js';
import { HUB_CACHE, python, vlmPython } from './tools.js';

const TOLERANCE = 2e-4;
const NAMES = [
  ...['idefics3', 'smolvlm', 'qwen3_5', 'qwen3_5_moe', 'qwen3_vl', 'qwen3_vl_moe', 'qwen2_5_vl'],
  ...['gemma3', 'gemma4_moe', 'gemma4_audio', 'ministral3', 'mistral3'],
].filter(isChosen);

const askVlm = (jobs) => askJudges(jobs, (file) => vlmPython(script('judge_vlm.py'), file));

/** Gives the config the keys of transformers 4, with which these models are published. mlx-vlm's convert needs them. */
function publishConfig(folder) {
  const file = path.join(folder, 'config.json');
  const config = JSON.parse(fs.readFileSync(file, 'utf8'));
  const { model_type: type, text_config: text, vision_config: tower } = config;
  if (/^(qwen3_5|gemma4)/.test(type) || text.model_type === 'ministral3') return;
  const { rope_theta, mrope_section, ...rope } = text.rope_parameters.full_attention ?? text.rope_parameters;
  Object.assign(text, { rope_parameters: undefined, rope_theta });
  if (mrope_section) {
    Object.assign(text, { rope_scaling: { ...rope, mrope_section }, num_experts: text.num_local_experts });
    Object.assign(tower, { model_type: type, rope_parameters: undefined });
  }
  if (type === 'gemma3') Object.assign(text, { rope_scaling: rope, mm_tokens_per_image: config.mm_tokens_per_image });
  const flat = { ...text, ...config, text_config: undefined, rope_scaling: { type: 'mrope', mrope_section } };
  fs.writeFileSync(file, JSON.stringify(type === 'qwen2_5_vl' ? flat : config));
}

async function converted(source, options) {
  const folder = scratchPath('folder');
  return { folder, ...(await convert(source, folder, options)) };
}

/** Asserts that `actual` has all that `expected` has, at any depth. */
function assertIncludes(actual, expected, place = 'config') {
  if (expected === null) return;
  if (typeof expected !== 'object' || Array.isArray(expected)) return assert.deepEqual(actual, expected, place);
  for (const [key, value] of Object.entries(expected)) assertIncludes(actual?.[key], value, `${place}.${key}`);
}

const models = NAMES.map((name) => ({
  name,
  published: plannedModel(`vlm_${name}`),
  saved: plannedModel(`vlm_${name}_saved`),
  theirs: scratchPath('theirs'),
}));
const [built] = askJudges([models.flatMap(({ published, saved }) => [published.build, saved.build])]);
for (const job of built) job();

for (const model of models) {
  publishConfig(model.published.folder);
  for (const form of [model.published, model.saved]) {
    form.floats = await converted(form.folder, { vision: true, type: 'f32' });
    form.back = await converted(form.floats.folder, { to: 'hf' });
  }
  model.ours = await converted(model.published.folder, { vision: true, type: 'mlx-4bit' });
  const recipe = scratchPath('recipe.txt');
  fs.writeFileSync(recipe, '.*=mlx-8bit-g32\n');
  model.allQuantized = await converted(model.published.folder, { vision: true, type: 'f32', recipe });
}

const [smol] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL_VLM));
const smolFloats = await converted(smol, { vision: true, type: 'f32' });
const smolByThem = scratchPath('theirs');

const [[description, smolConverted], ...answers] = askVlm([
  [
    { task: 'describe', folder: smolFloats.folder },
    { task: 'convert', folder: smol, output: smolByThem, has_processor: true },
  ],
  ...models.map(({ published, saved, theirs, ours, allQuantized }) => [
    { task: 'convert', folder: published.folder, output: theirs },
    { task: 'loaded_config', folder: theirs },
    { task: 'loaded_config', folder: ours.folder },
    { task: 'mlx_logits', folder: allQuantized.folder },
    ...[published, saved].flatMap(({ folder, floats, back }) => [
      { task: 'transformers_logits', folder },
      { task: 'mlx_logits', folder: floats.folder },
      { task: 'transformers_logits', folder: back.folder },
    ]),
  ]),
]);

test('SmolVLM-256M describes a drawn picture in mlx-vlm', (context) => {
  context.diagnostic(description());
  assert.match(description(), /circle/i);
});

test("SmolVLM-256M in 4 bits has the tensors of mlx-vlm's convert", async () => {
  smolConverted();
  const { folder } = await converted(smol, { vision: true, type: 'mlx-4bit' });
  assert.deepEqual(await fingerprints(folder), await fingerprints(smolByThem));
});

for (const [index, { name, published, saved, theirs, ours }] of models.entries()) {
  const [convertedByThem, theirConfig, ourConfig, quantizedLogits, ...logits] = answers[index];

  for (const [place, [title, form]] of Object.entries({ published, saved }).entries()) {
    const [expected, inMlx, returned] = logits.slice(3 * place);

    test(`${name}, as ${title}: mlx-vlm sees what transformers sees`, (context) => {
      assertSamePrediction(context, inMlx(), expected(), TOLERANCE);
      assert.deepEqual(
        form.floats.warnings.map(({ code }) => code),
        ['no-processor'],
      );
    });

    test(`${name}, as ${title}: transformers runs the folder that comes back`, (context) => {
      assertSamePrediction(context, returned(), expected(), 1e-5);
    });

    test(`${name}, as ${title}: inspect, verify and diff find nothing amiss`, async () => {
      for (const { folder } of [form.floats, form.back]) {
        assert.deepEqual((await inspect(folder)).warnings, []);
        assert.deepEqual((await verify(folder)).findings, []);
        const result = await diff(form.folder, folder);
        assert.equal(result.differs, false, JSON.stringify(result.settings));
      }
    });
  }

  test(`${name}: 4 bits have the tensors and the settings of mlx-vlm's convert`, async () => {
    convertedByThem();
    assert.deepEqual(await fingerprints(ours.folder), await fingerprints(theirs));
    assertIncludes(ourConfig(), theirConfig());
    assert.deepEqual(ourConfig().quantization, theirConfig().quantization);
    assert.deepEqual((await verify(ours.folder, { source: published.folder })).findings, []);
  });

  test(`${name}: mlx-vlm's own folder is read as ours is`, async () => {
    assert.deepEqual((await verify(theirs)).findings, []);
    assert.equal((await diff(published.folder, theirs)).differs, false);
    const [fromTheirs, fromOurs] = [await converted(theirs, { to: 'hf' }), await converted(ours.folder, { to: 'hf' })];
    assert.deepEqual(await fingerprints(fromTheirs.folder), await fingerprints(fromOurs.folder));
  });

  test(`${name}: the way back gives the published tensors`, async () => {
    const { folder } = await converted(published.floats.folder, { to: 'hf', type: 'bf16' });
    // transformers loads Qwen's experts in several forms. That they are the same shows in the logits and in diff.
    const isInOneForm = ([tensor]) => !(name.startsWith('qwen') && tensor.includes('.experts.'));
    const tensorsOf = async (location) =>
      Object.fromEntries(Object.entries(await fingerprints(location)).filter(isInOneForm));
    assert.deepEqual(await tensorsOf(folder), await tensorsOf(published.folder));
  });

  test(`${name}: mlx-vlm runs a tower that a recipe has quantized`, (context) => {
    assertSamePrediction(context, quantizedLogits(), logits[0](), 0.1);
  });
}
