// Folders as trainers leave them. conformance/trained-folders.test.js holds the same cases to transformers' logits.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { audit, cast, convert, inspect, readValues, verify } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { peftAdapter, peftPair, steps } from '../support/lora.js';
import { mapFile } from '../support/maps.js';
import { jsonIn, toFolder } from '../support/mlx.js';
import { fingerprints, floatTensor, readTensors, safetensorsWith, toyGpt2, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { asTorchFolder } from '../support/torch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const SMALL = { hidden_size: 64, intermediate_size: 64 };
const toy = ({ config, ...rest } = {}) => toyLlama({ config: { ...SMALL, ...config }, ...rest });
const plan = (source, to, options) =>
  convert(source, scratchPath(to === 'gguf' ? 'out.gguf' : 'out'), { to, dryRun: true, ...options });
const written = (source, options, job) => toFolder(source, { threads: 1, ...options }, job);
const tensorNames = ({ files }) => files.flatMap(({ tensors }) => tensors.map(({ name }) => name)).sort();
const fileNames = ({ files }) => files.map(({ name }) => name);
const messageOf = ({ warnings }, code) => warnings.find((warning) => warning.code === code)?.message ?? '';
const adding =
  (...extra) =>
  (tensors) => [...tensors, ...extra];
const renaming = (rename) => (tensors) => tensors.map((tensor) => ({ ...tensor, name: rename(tensor.name) }));
const filled = (name, size, value = 0) => floatTensor(name, [size], new Array(size).fill(value), 'BF16');

function withFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), content);
  }
  return folder;
}

const PLAIN = toy();

describe('a stored head that the config ties', () => {
  const TIED = { tie_word_embeddings: true };
  /** The embedding again, but for `change` in its last byte. */
  const withHead = (change) => (tensors) => {
    const embedding = tensors.find(({ name }) => /(embed_tokens|wte)\.weight$/.test(name));
    const data = Uint8Array.from(embedding.data);
    data[data.length - 1] ^= change;
    return [...tensors.filter(({ name }) => name !== 'lm_head.weight'), { ...embedding, name: 'lm_head.weight', data }];
  };

  test('is kept for MLX if a single value differs, and the flag is cleared', async () => {
    const source = toy({ config: TIED, edit: withHead(1) });
    const result = await written(source, { to: 'mlx' });
    assert.deepEqual(await fingerprints(result.folder), await fingerprints(source));
    assert.equal(jsonIn(result.folder, 'config.json').tie_word_embeddings, false);
    assert.deepEqual(warningCodes(result), ['tied-embeddings']);
  });

  test('is quantized with the rest, and text_config is untied too', async () => {
    const result = await written(toyModel('qwen35', { settings: TIED, edit: withHead(1) }), { type: 'mlx-4bit' });
    assert.ok(tensorNames(result).includes('language_model.lm_head.scales'));
    const config = jsonIn(result.folder, 'config.json');
    assert.deepEqual([config.tie_word_embeddings, config.text_config.tie_word_embeddings], [false, false]);
  });

  test('is left out if it is a copy, also after an adapter has changed both', async () => {
    const source = toy({ config: TIED, edit: withHead(0) });
    const lora = peftAdapter([steps('base_model.model.model.embed_tokens.weight', [300, 64])]);
    for (const options of [{}, { lora }]) {
      const { dropped } = await plan(source, 'mlx', options);
      assert.deepEqual(
        dropped.map(({ name }) => name),
        ['lm_head.weight'],
      );
    }
  });

  test('counts in a fit only if it is kept', async () => {
    for (const change of [0, 1]) {
      const result = await plan(toy({ config: TIED, edit: withHead(change) }), 'mlx', { fit: 100_000, threads: 1 });
      assert.equal(tensorNames(result).includes('lm_head.weight'), change === 1);
    }
  });

  test("is refused where mlx-lm's model has no head", async () => {
    const gpt2 = (change) => toyGpt2({ config: { n_embd: 64 }, edit: withHead(change) });
    await refuses(plan(gpt2(1), 'mlx'), 'unsupported', /head of its own/);
    assert.equal((await plan(gpt2(0), 'mlx')).dropped.length, 1);
  });
});

describe('names that a trainer wrapped', () => {
  const compiled = toy({ edit: renaming((name) => `_orig_mod.${name}`), shards: 2 });
  const SPELLINGS = [
    (name) => `module.${name}`,
    (name) => `base_model.model.${name}`,
    (name) => `module._orig_mod.base_model.model.${name}`,
    (name) =>
      `_fsdp_wrapped_module.${name.replace(/layers\.\d+\./, '$&_fsdp_wrapped_module._checkpoint_wrapped_module.')}`,
    (name) => name.replace(/layers\.\d+\./, '$&_orig_mod.'),
  ];

  test('are unwrapped for every output, with a warning', async () => {
    const sources = [await asTorchFolder(compiled), ...SPELLINGS.map((spelling) => toy({ edit: renaming(spelling) }))];
    for (const [index, source] of sources.entries()) {
      const to = ['hf', 'gguf', 'mlx'][index % 3];
      const result = await plan(source, to);
      assert.deepEqual(tensorNames(result), tensorNames(await plan(PLAIN, to)));
      assert.deepEqual(warningCodes(result), ['wrapped-names']);
    }
  });

  test('cast unwraps the shards and their index', async () => {
    const [ours, plain] = [await written(compiled, {}, cast), await written(PLAIN, {}, cast)];
    assert.deepEqual(await fingerprints(ours.folder), await fingerprints(plain.folder));
  });

  test('maps, audits and readValues see the stored names', async () => {
    const stripping = mapFile({ rename: '_orig_mod\\.(.*)', to: '$1' });
    const casting = mapFile({ cast: '_orig_mod\\.lm_head\\.weight', to: 'f32' });
    for (const map of [stripping, casting]) {
      assert.deepEqual(tensorNames(await plan(compiled, 'hf', { map })), tensorNames(await plan(PLAIN, 'hf')));
    }
    assert.equal((await audit(compiled, { map: stripping, against: PLAIN })).fault_count, 0);
    assert.equal((await audit(compiled, { against: compiled })).fault_count, 0);
    assert.equal((await readValues(compiled, ['_orig_mod.model.norm.weight', 'lm_head.weight'])).size, 2);
  });

  test('without a table, a part that is called module keeps its name; without a config, all do', async () => {
    const rename = (name) => `_orig_mod.${name.replace('mlp', 'module')}`;
    const names = tensorNames(await plan(toy({ written: { model_type: 'novel' }, edit: renaming(rename) }), 'hf'));
    assert.ok(names.includes('model.layers.0.module.up_proj.weight'));
    assert.deepEqual(tensorNames(await plan(safetensorsWith([filled('module.w', 2)]), 'hf')), ['module.w']);
  });

  test('the download is blamed only for what is absent', async () => {
    const foreign = toy({ edit: renaming((name) => `student.${name}`) });
    await refuses(plan(foreign, 'gguf'), 'missing-tensor', /student\.model\.embed_tokens.*--map\.$/);
    const partial = toy({ edit: (tensors) => tensors.filter(({ name }) => name !== 'model.norm.weight') });
    await refuses(plan(partial, 'gguf'), 'missing-tensor', /download/);
  });
});

describe('adapters', () => {
  const QUERY = 'model.layers.0.self_attn.q_proj';
  const adapter = peftAdapter(peftPair(QUERY, 64, 64));
  const adapterFiles = (...names) =>
    Object.fromEntries(names.map((name) => [name, fs.readFileSync(path.join(adapter, name))]));

  test('one that is the source is called an adapter, and can still be cast', async () => {
    for (const to of ['gguf', 'mlx']) await refuses(plan(adapter, to), 'unknown-architecture', /is an adapter.*--lora/);
    assert.match(messageOf(await plan(adapter, 'hf'), 'unmerged-adapter'), /--lora/);
    assert.ok(fileNames(await written(adapter, { from: 'f32', dryRun: true }, cast)).includes('adapter_config.json'));
  });

  test('one that was never merged does not lose its update', async () => {
    const wrap = renaming((name) => `base_model.model.${name.replace(QUERY, '$&.base_layer')}`);
    const source = toy({ edit: (tensors) => [...wrap(tensors), ...peftPair(QUERY, 64, 64)] });
    await refuses(plan(source, 'gguf'), 'unexpected-tensor', /never merged.*lora_A.*merge_and_unload/);
    assert.deepEqual(warningCodes(await plan(source, 'hf')), ['unmerged-adapter']);
  });

  test("one's config beside merged weights is left out", async () => {
    const source = withFiles(toy(), adapterFiles('adapter_config.json'));
    for (const result of [
      await plan(source, 'hf'),
      await plan(source, 'mlx'),
      await written(source, { dryRun: true }, cast),
    ]) {
      assert.ok(!fileNames(result).includes('adapter_config.json'));
      assert.deepEqual(warningCodes(result), ['adapter-config']);
    }
  });

  test("one's weights beside a model are named, and never taken for the model", async () => {
    const source = withFiles(
      await asTorchFolder(PLAIN),
      adapterFiles('adapter_config.json', 'adapter_model.safetensors'),
    );
    assert.match(messageOf(await plan(source, 'gguf'), 'ignored-files'), /passed over adapter_model.*--lora/);
  });

  test("Gemma 3's vision tower is found with or without vision_model", async () => {
    const [old, recent] = ['vision_tower.vision_model', 'model.vision_tower'].map(
      (tower) => `${tower}.encoder.layers.0.mlp.fc1`,
    );
    for (const [stored, trained] of [
      [old, recent],
      [recent, old],
    ]) {
      const base = toyModel('gemma3', { edit: adding(steps(`${stored}.weight`, [8, 8])) });
      const { files } = await plan(base, 'hf', { lora: peftAdapter(peftPair(trained, 8, 8)) });
      assert.equal(files[0].tensors.find(({ name }) => name === `${stored}.weight`).treatment, 'computed');
    }
  });
});

describe('weights that were never gathered', () => {
  const emptying = (pattern) => (tensors) =>
    tensors.map((tensor) => (pattern.test(tensor.name) ? filled(tensor.name, 0) : tensor));

  test('are refused for every output, whether all are empty or some', async () => {
    for (const source of [toy({ edit: emptying(/./) }), toy({ edit: emptying(/down_proj/) })]) {
      const cause = /no values in \d+ tensors .*weight.*zero_to_fp32\.py/;
      for (const to of ['gguf', 'mlx', 'hf']) await refuses(plan(source, to), 'bad-shape', cause);
      await refuses(written(source, {}, cast), 'bad-shape', cause);
      assert.match(messageOf(await inspect(source), 'bad-shape'), cause);
    }
  });

  test('are told from the odd tensors of a sound model', async () => {
    const odd = [
      floatTensor('shared.up_proj.weight', [0, 64], []),
      filled('ln_proj.weight', 4),
      filled('up.lora_A.vision.weight', 4),
    ];
    assert.deepEqual((await plan(toy({ written: { model_type: 'novel' }, edit: adding(...odd) }), 'hf')).warnings, []);
  });

  test('are named if they are flat, or have no config', async () => {
    const flatten = (tensors) => tensors.map((tensor) => ({ ...tensor, shape: [tensor.data.length / 2] }));
    await refuses(plan(toy({ edit: flatten }), 'hf'), 'bad-shape', /flattened.*FSDP/);
    assert.deepEqual(warningCodes(await plan(safetensorsWith([filled('fc.weight', 0)]), 'hf')), ['ungathered-weights']);
  });
});

describe('tensors that transformers passes over', () => {
  test('are dropped and named', async () => {
    const bias = 'model.layers.0.self_attn.q_proj.bias';
    const CASES = [
      [toyModel('qwen35', { edit: adding(filled('model.language_model.visual.norm.weight', 4)) }), /visual\.norm/],
      [toy({ edit: adding(filled('v_head.summary.weight', 4)) }), /v_head\.summary/],
      [toy({ edit: adding(filled(bias, 64, 1)) }), /q_proj\.bias.*no such biases/],
      [toy({ written: { num_hidden_layers: 1 } }), /9 tensors \(model\.layers\.1\./],
    ];
    for (const [source, named] of CASES) {
      for (const to of ['gguf', 'mlx']) {
        const { dropped, warnings } = await plan(source, to);
        assert.match(JSON.stringify([warnings, dropped]), named);
      }
    }
  });

  test('biases that the config asks for stay, and MLX gets zeros for those that are absent', async () => {
    const source = toy({
      config: { attention_bias: true },
      edit: adding(filled('model.layers.0.self_attn.q_proj.bias', 64, 1)),
    });
    const biases = (result) => tensorNames(result).filter((name) => name.endsWith('.bias'));
    assert.deepEqual(biases(await plan(source, 'gguf')), ['blk.0.attn_q.bias']);
    const result = await written(source, { type: 'mlx-4bit' });
    assert.equal(biases(result).length, 8);
    const zeros = (await readTensors(result.folder))['model.layers.1.self_attn.o_proj.bias'];
    assert.deepEqual(zeros, { dtype: 'BF16', shape: [64], data: Buffer.alloc(128) });
    assert.equal((await verify(result.folder, { source, threads: 1 })).ok, true);
  });

  test('are an error where the model may be another for them', async () => {
    const custom = { auto_map: { AutoModelForCausalLM: 'modeling_own.OwnForCausalLM' } };
    await refuses(
      plan(toy({ config: custom, edit: adding(filled('gate.weight', 4)) }), 'gguf'),
      'unexpected-tensor',
      /modeling_own/,
    );
    await refuses(
      plan(toyModel('qwen3', { settings: { attention_bias: true } }), 'mlx'),
      'unsupported',
      /attention_bias = true/,
    );
  });
});

test('a reward model keeps its config, and does not become a language model', async () => {
  const scored = (tensors) => [
    ...tensors.filter(({ name }) => name !== 'lm_head.weight'),
    steps('score.weight', [1, 64]),
  ];
  for (const architectures of [['LlamaForSequenceClassification'], undefined]) {
    const source = toy({ config: { architectures }, edit: scored });
    const result = await written(source);
    assert.deepEqual(jsonIn(result.folder, 'config.json'), jsonIn(source, 'config.json'));
    assert.deepEqual(result.warnings, []);
    for (const to of ['gguf', 'mlx']) await assert.rejects(plan(source, to), /reward model|classifier/);
  }
});

describe('subfolders', () => {
  const CARRIED = {
    'modules.json': JSON.stringify(
      ['', '1_Pooling', '2_Dense', '3_Normalize', '../up'].map((folder) => ({ path: folder })),
    ),
    '1_Pooling/config.json': '{"pooling_mode_mean_tokens": true}',
    '2_Dense/model.safetensors': fs.readFileSync(safetensorsWith([filled('linear.bias', 4)])),
    'additional_chat_templates/tools.jinja': '{{ tools }}',
  };
  const source = withFiles(toy(), {
    ...CARRIED,
    'checkpoint-500/optimizer.pt': '',
    'runs/log': '',
    'heads/medusa.pt': '',
  });

  test('those that a loader reads are carried, and unknown ones are named', async () => {
    for (const to of ['hf', 'mlx']) {
      const result = await written(source, { to });
      for (const [name, content] of Object.entries(CARRIED)) {
        assert.deepEqual(fs.readFileSync(path.join(result.folder, name)), Buffer.from(content));
      }
      assert.match(messageOf(result, 'ignored-folders'), /^Left out heads\/, which/);
    }
  });

  test("an adapter's tokenizer brings its own further templates, in place of the base's", async () => {
    const lora = withFiles(peftAdapter(peftPair('model.layers.0.self_attn.q_proj', 64, 64)), {
      'tokenizer.json': fs.readFileSync(path.join(source, 'tokenizer.json')),
      'additional_chat_templates/rag.jinja': '{{ documents }}',
    });
    const { folder } = await written(source, { lora });
    assert.deepEqual(fs.readdirSync(path.join(folder, 'additional_chat_templates')), ['rag.jinja']);
  });

  test('beside a named file, those of modules.json are found without a listing', async () => {
    const nested = fileNames(await plan(path.join(source, 'model.safetensors'), 'hf')).filter((name) =>
      name.includes('/'),
    );
    assert.deepEqual(nested, ['1_Pooling/config.json', '2_Dense/model.safetensors']);
  });
});

test('MLX without a tokenizer gives a warning', async () => {
  const source = toy();
  fs.rmSync(path.join(source, 'tokenizer.json'));
  assert.deepEqual(warningCodes(await plan(source, 'mlx')), ['no-tokenizer']);
});

test('rotated weights are not written as a file alone, without their settings', async () => {
  const source = withFiles(toy(), { 'hadamard_packing.json': '{}' });
  await refuses(convert(source, scratchPath('out.safetensors')), 'unsupported', /Write a folder/);
  assert.ok(fileNames(await plan(path.join(source, 'model.safetensors'), 'hf')).includes('hadamard_packing.json'));
});
