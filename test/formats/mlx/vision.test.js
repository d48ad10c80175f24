// conformance/vlm.test.js has mlx-vlm run these layouts, and compares every tensor with its convert's.
import assert from 'node:assert/strict';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, diff, inspect, verify } from '../../../dist/index.js';
import { refuses, warningCodes } from '../../support/command.js';
import { bf16Values, edited, jsonIn, recipeFile, toFolder } from '../../support/mlx.js';
import { fingerprints, readTensors, toGguf, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { assertSound, copyOf, editJson } from '../../support/verify.js';
import { modelOf, readVector } from '../../vectors/families/index.js';

const FOUR_BITS = { vision: true, type: 'mlx-4bit' };
const PATCHES = 'vision_model.embeddings.patch_embedding.weight';
const LAST_NORM = 'vision_model.post_layernorm.weight';

const familyModel = (name) => modelOf(readVector(name));
const idefics = familyModel('idefics3');
const floats = await toFolder(idefics, { vision: true });
const messageOf = ({ warnings }, wanted) => warnings.find(({ code }) => code === wanted)?.message;

describe('each family', () => {
  for (const [name, patches, shape, head] of [
    ['idefics3', PATCHES, [64, 16, 16, 3], 'U32'],
    ['qwen2_5_vl', 'vision_tower.patch_embed.proj.weight', [64, 2, 14, 14, 3], undefined],
    ['gemma3', `vision_tower.${PATCHES}`, [64, 16, 16, 3], 'U32'],
    ['gemma4', 'vision_tower.patch_embedder.input_proj.weight', [64, 768], undefined],
    ['mistral3', 'vision_tower.vision_model.patch_conv.weight', [64, 14, 14, 3], 'BF16'],
  ]) {
    test(`${name} keeps its tower in floats, and comes back under its published names`, async () => {
      const source = familyModel(name);
      const { folder } = await toFolder(source, FOUR_BITS);
      const tensors = await readTensors(folder);
      assert.deepEqual(tensors[patches].shape, shape);
      assert.equal(tensors['language_model.lm_head.weight']?.dtype, head);
      assert.ok(!Object.keys(tensors).some((each) => /vision|projector/.test(each) && each.endsWith('.scales')));

      const [back, original] = [
        await fingerprints((await toFolder(folder, { to: 'hf' })).folder),
        await fingerprints(source),
      ];
      assert.deepEqual(Object.keys(back).sort(), Object.keys(original).sort());
      for (const each of Object.keys(back).filter((key) => /vis|projector/.test(key)))
        assert.equal(back[each], original[each]);
    });
  }
});

describe('writing', () => {
  test("a convolution's colours go last", async () => {
    const before = bf16Values((await readTensors(idefics))[`model.${PATCHES}`]);
    const after = bf16Values((await readTensors(floats.folder))[PATCHES]);
    const [output, colour, row, column] = [5, 2, 7, 11];
    assert.equal(
      after[((output * 16 + row) * 16 + column) * 3 + colour],
      before[((output * 3 + colour) * 16 + row) * 16 + column],
    );
  });

  test('config.json keeps the tower, and spells out what transformers takes for granted', async () => {
    const source = await edited(idefics, (_, config) => {
      delete config.vision_config.num_attention_heads;
    });
    const config = jsonIn((await toFolder(source, { vision: true })).folder, 'config.json');
    assert.deepEqual(
      [config.model_type, config.vision_config.num_attention_heads, config.text_config.rope_theta],
      ['idefics3', 16, 10_000],
    );
  });

  test('a missing processor, and an activation that mlx-vlm lacks, are named', async () => {
    assert.deepEqual(warningCodes(floats), ['no-processor']);
    const source = await edited(idefics, (_, config) => {
      config.vision_config.hidden_act = 'relu';
    });
    assert.match(
      messageOf(await toFolder(source, { vision: true }), 'setting-ignored'),
      /vision_config\.hidden_act = "relu", but mlx-vlm/,
    );
  });

  test('without the flag, the warning names it where it would help', async () => {
    const dryRun = { to: 'mlx', dryRun: true };
    assert.match(messageOf(await toFolder(idefics, dryRun), 'dropped-tensors'), /--vision/);
    assert.doesNotMatch(messageOf(await toFolder(familyModel('qwen2_vl'), dryRun), 'dropped-tensors'), /--vision/);
  });

  test('a folder for mlx-vlm is quantized as its source is, or else with a warning', async () => {
    const [again, direct] = [await toFolder(floats.folder, FOUR_BITS), await toFolder(idefics, FOUR_BITS)];
    assert.deepEqual(await fingerprints(again.folder), await fingerprints(direct.folder));
    assert.match(
      messageOf(await toFolder(floats.folder, { type: 'mlx-4bit', dryRun: true }), 'quantized-tower'),
      /--vision/,
    );
  });

  test("a recipe quantizes the tower's layers, and not its table of positions", async () => {
    const { folder } = await toFolder(idefics, { vision: true, recipe: recipeFile('vision_model=mlx-8bit') });
    const tensors = await readTensors(folder);
    assert.equal(tensors['vision_model.encoder.layers.0.self_attn.q_proj.weight'].dtype, 'U32');
    assert.equal(tensors['vision_model.embeddings.position_embedding.weight'].dtype, 'BF16');
  });
});

describe('reading', () => {
  test('inspect, verify and diff find a sound folder sound', async () => {
    assert.deepEqual((await inspect(floats.folder)).warnings, []);
    assertSound(await verify(floats.folder, { source: idefics }), 'tensors', 'source');
    assert.equal((await diff(idefics, floats.folder)).differs, false);
  });

  test('diff compares the towers', async () => {
    const changed = await edited(idefics, (tensors) => tensors[`model.${PATCHES}`].data.fill(0x3c, 0, 4096));
    assert.equal((await diff(changed, floats.folder)).differs, true);
    const lacking = await edited(idefics, (tensors) => delete tensors[`model.${LAST_NORM}`]);
    assert.equal((await diff(lacking, floats.folder)).differs, true);
  });

  test('verify and the way back notice a layer that the tower lacks', async () => {
    const folder = copyOf(floats.folder);
    editJson(path.join(folder, 'config.json'), (config) => config.vision_config.num_hidden_layers++);
    assert.ok((await verify(folder)).findings.some(({ code }) => code === 'missing-tensor'));
    await refuses(toFolder(folder, { to: 'hf' }), 'missing-tensor', /layers\.3\./);
  });

  test("mlx-vlm's copy of generation_config.json does not come back", async () => {
    const folder = copyOf(floats.folder);
    const repeated = { generation_config: { top_k: 64 }, top_k: 64 };
    editJson(path.join(folder, 'config.json'), (config) => Object.assign(config, repeated));
    const config = jsonIn((await toFolder(folder, { to: 'hf' })).folder, 'config.json');
    assert.deepEqual([config.generation_config, config.top_k], [undefined, undefined]);
  });
});

describe('refusals', () => {
  test('another output than MLX', async () => {
    await refuses(convert(idefics, scratchPath('out.gguf'), { vision: true }), 'usage', /only to MLX.*--mmproj/);
    await refuses(toFolder(idefics, { vision: true, to: 'hf' }), 'usage', /only to MLX/);
  });

  test('a source with no tower, or with one that is not known', async () => {
    const llama = toyLlama();
    await refuses(toFolder(llama, FOUR_BITS), 'usage', /has no vision tower\. Leave out --vision/);
    await refuses(toFolder((await toGguf(llama)).file, FOUR_BITS), 'usage', /is a GGUF/);
    await refuses(toFolder(familyModel('qwen2_vl'), FOUR_BITS), 'unsupported', /"qwen2_vl".*mlx_vlm\.convert/);
  });

  test('a tower that does not fit its config', async () => {
    const attempt = async (edit) => toFolder(await edited(idefics, edit), FOUR_BITS);
    await refuses(
      attempt((tensors) => delete tensors[`model.${LAST_NORM}`]),
      'missing-tensor',
      /post_layernorm/,
    );
    await refuses(
      attempt((_, config) => config.vision_config.num_hidden_layers--),
      'unexpected-tensor',
      /layers\.2\./,
    );
    await refuses(
      attempt((_, config) => config.vision_config.patch_size--),
      'bad-shape',
      /patch_embedding/,
    );
    await refuses(
      attempt((_, config) => delete config.vision_config),
      'bad-config',
      /no vision_config/,
    );
  });

  test("two types for Gemma 3's head and embedding", async () => {
    const recipe = recipeFile('lm_head=mlx-8bit');
    await refuses(toFolder(familyModel('gemma3'), { ...FOUR_BITS, recipe }), 'bad-recipe', /Give both one type/);
  });
});
