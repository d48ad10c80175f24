// What a GGUF says besides its tensors, judged by gguf-py, transformers and llama.cpp's programs.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { plainValue } from '../dist/containers/gguf/values.js';
import { generalMetadata, readCard } from '../dist/formats/gguf/general.js';
import { readGeneration } from '../dist/formats/gguf/generation.js';
import { convert, editMetadata, quantize } from '../dist/index.js';
import { openLocal } from '../dist/io/local.js';
import { warningCodes } from '../test/support/command.js';
import { addingTokens, modelWith } from '../test/support/described.js';
import { fileHash, toGguf } from '../test/support/models.js';
import { scratchFile, scratchFolder, scratchPath } from '../test/support/scratch.js';
import { referenceQuantize, script } from './reference.js';
import { llama, llamaInFull, llamaProgram, python } from './tools.js';

const NAMES = `Mixtral-8x7B-Instruct-v0.1 Meta-Llama-3-8B Qwen1.5-MoE-A2.7B-Chat Qwen3-30B-A3B-Instruct-2507
  Phi-3-mini-128k-instruct SmolLM2-135M-Instruct gemma-3-1b-it bloom-7b1-petals stablelm-2-zephyr-1_6b gpt2 gpt2-xl
  openai_gpt2-medium Llama-2-7b-chat-hf Llama-3-Instruct-8B-SPPO-Iter3 OpenELM-1_1B-Instruct jina-embeddings-v2-base-en
  mamba-2.8b-hf Hermes-2-Pro-Llama-3-8B-DPO checkpoint-500 model-v2-3 7B-model 2-small-7b tiny--model- my_model.final
  llama-7b-q4_k_m-fp16 DeepSeek-R1-Distill-Qwen-1.5B SOLAR-10.7B-v1.0-7b-7B mini-large-XL Yi-34B-200K-lora modèle-été-7b
  模型-7B-chat v1-v2 o'brien's-3rd-try`.split(/\s+/);
const SIZES = [640, 135e6, 1.5e9, 7.2e9, 46.7e9, 1.04e12];
const CARDS = [
  'license: apache-2.0\nlanguage:\n- en\n- no\ntags:\n\t- a\n\t- b\npipeline_tag: text-generation',
  'license: [mit, cc-by-4.0]\nlicense_name: two\nlicense_link: LICENSE\nlanguages: de\nlanguage: [fr]\ntags: solo',
  'base_model: [acme/big-base-7b-v0.2, gpt2, "https://huggingface.co/a/b-v1", "ssh://host/x", A plain name]',
  'base_models:\n- name: Own\n  author: Me\n  doi: "10.1/x"\ndatasets: [HuggingFaceH4/ultrachat_200k, wikitext]',
  'model_name: Given\nmodel_creator: Them\nmodel_type: mistral\nmodel_url: https://example.com\nversion: v3\nuuid: abc',
  'name: First\nmodel_name: Second\ndescription: |\n  Two\n  lines\nfinetune: x\nsize_label: 9B\nlicense: a\nlicense: b',
  'shared: &shared [a, b]\ntags: *shared\nlicense:\ndataset: ./local/data\n# a comment',
];
const SAMPLING = {
  temperature: 0.5,
  top_k: 20,
  top_p: 0.75,
  min_p: 0.125,
  penalty_repeat: 1.25,
  mirostat: 2,
  sequence: 'top_k',
};

function folderWith(name, files) {
  const folder = scratchPath(name);
  fs.mkdirSync(folder);
  for (const [file, text] of Object.entries(files)) fs.writeFileSync(path.join(folder, file), text);
  return folder;
}

test("the general keys are gguf-py's, for many names, sizes and cards", async () => {
  const folders = [
    ...[...NAMES, 'A plain name'].map((name) => folderWith(name, {})),
    ...CARDS.map((card) => folderWith('Tiny-7B-chat', { 'README.md': `---\n${card}\n---\n# Title\n---\n` })),
    ...['meta-llama/Llama-2-7b-hf', './out-v2', '/home/me/run'].map((id) =>
      folderWith('final-1B-sft', { 'config.json': JSON.stringify({ _name_or_path: id }) }),
    ),
    folderWith('sampler', { 'generation_config.json': JSON.stringify(SAMPLING) }),
  ];
  const jobs = folders.flatMap((folder) => SIZES.map((size) => [folder, size]));
  const expected = JSON.parse(python(script('general_keys.py'), scratchFile('jobs.json', JSON.stringify(jobs))));
  for (const [index, [location, size]] of jobs.entries()) {
    const { folder } = openLocal(location);
    const config = folder.names.includes('config.json') ? JSON.parse(fs.readFileSync(`${location}/config.json`)) : {};
    const general = generalMetadata({
      card: (await readCard(folder)).values,
      savedAs: config._name_or_path,
      sourceName: folder.origin,
      tensors: [{ name: 'weight', shape: [size] }],
    });
    const keys = [...general, ...(await readGeneration(folder, config)).metadata];
    await folder.close();
    const actual = Object.fromEntries(keys.map(([key, value]) => [key, [value.type.toUpperCase(), plainValue(value)]]));
    assert.deepEqual(actual, expected[index]);
  }
});

const TWO_TOKENS = ['-p', 'a b', '-n', '2', '-no-cnv', '-t', '1'];

const completion = (file) =>
  spawnSync(llamaProgram('llama-completion'), ['-m', file, ...TWO_TOKENS], { encoding: 'utf8', input: '' });

describe('generation', async () => {
  const MARKERS = ['<|a|>', '<|im_end|>', '<|b|>', '<|c|>', '<|d|>'];
  const withStops = (generation, config) =>
    modelWith(
      {
        'tokenizer.json': addingTokens(MARKERS),
        'README.md': '---\nlicense: mit\nlanguage: [en, no]\nbase_model: acme/base\ntags: ["1.0", "a: b", on]\n---\n',
        ...(generation && { 'generation_config.json': generation }),
      },
      { config: { vocab_size: 305, ...config } },
    );
  const sampling = { do_sample: true, temperature: 0.5, top_k: 7, top_p: 0.75, repetition_penalty: 1.25 };
  const sources = [
    withStops({ eos_token_id: [299, 300, 301, 302, 303, 304, 10], ...sampling }),
    withStops({ eos_token_id: 302 }, { eos_token_id: 303 }),
    withStops(undefined, { eos_token_id: 303 }),
    withStops(undefined, { eos_token_id: [304, 300] }),
  ];
  const files = await Promise.all(sources.map(async (source) => (await toGguf(source)).file));
  const back = scratchPath('back');
  await convert(files[0], back);
  const [restored, ...loaded] = JSON.parse(python(script('generation_settings.py'), back, ...sources));
  const logs = files.map((file) => llamaInFull('llama-completion', '-m', file, ...TWO_TOKENS).stderr);

  test('llama.cpp stops where transformers does, and otherwise only at the two tokens that it knows', () => {
    for (const [index, log] of logs.entries()) {
      const stops = [...log.matchAll(/EOG token += (\d+)/g)].map(([, id]) => Number(id));
      assert.deepEqual(new Set(stops), new Set([299, 301, loaded[index].generation.eos_token_id].flat()));
    }
  });

  test("llama.cpp samples with the model's defaults", () => {
    for (const setting of ['top_k = 7', 'top_p = 0.750', 'temp = 0.500', 'repeat_penalty = 1.250']) {
      assert.ok(logs[0].includes(setting), setting);
    }
  });

  test('transformers and huggingface_hub read all of it in a folder made from the GGUF', () => {
    assert.deepEqual(new Set(restored.generation.eos_token_id), new Set(loaded[0].generation.eos_token_id));
    for (const [name, value] of Object.entries(sampling)) assert.equal(restored.generation[name], value);
    const { license, language, base_model, tags } = restored.card;
    assert.deepEqual(
      [license, language, base_model, tags],
      ['mit', ['en', 'no'], ['acme/base'], ['1.0', 'a: b', 'on']],
    );
  });
});

test('llama.cpp pools as the modules say, without being told', async () => {
  const modules = [{ path: '1_Pooling', type: 'sentence_transformers.models.Pooling' }];
  function embed(file, ...flags) {
    const folder = scratchFolder();
    const saving = ['--embedding', '--save-logits', '--logits-output-dir', folder];
    llama('llama-debug', '-m', file, '-p', 'a b c', '-t', 1, ...saving, ...flags);
    return fileHash(
      path.join(
        folder,
        fs.readdirSync(folder).find((name) => name.endsWith('embeddings.bin')),
      ),
    );
  }
  const outputs = new Set();
  for (const [mode, flag] of Object.entries({ mean_tokens: 'mean', cls_token: 'cls', lasttoken: 'last' })) {
    const config = { [`pooling_mode_${mode}`]: true };
    const { file } = await toGguf(modelWith({ 'modules.json': modules, '1_Pooling/config.json': config }));
    const output = embed(file);
    assert.equal(output, embed(file, '--pooling', flag));
    outputs.add(output);
  }
  assert.equal(outputs.size, 3);
});

test('the command in the warning mends a GGUF that adds EOS', async () => {
  const single = [{ Sequence: { id: 'A' } }, { SpecialToken: { id: '<|endoftext|>' } }];
  const folder = modelWith({
    'tokenizer.json': (json) => ({ ...json, post_processor: { type: 'TemplateProcessing', single } }),
  });
  const { file, warnings } = await toGguf(folder);
  assert.match(completion(file).stderr, /GGML_ASSERT.*add_eos/);
  const [, set, value] = /meta out.gguf set (\S+) (\S+)$/.exec(warnings[0].message);
  await editMetadata(file, [{ set, value }]);
  assert.equal(completion(file).status, 0);
});

test('llama.cpp runs a model whose pad token had no row', async () => {
  const converted = await toGguf(
    modelWith({
      'tokenizer.json': addingTokens(['[PAD]']),
      'tokenizer_config.json': (settings) => ({ ...settings, pad_token: '[PAD]' }),
    }),
  );
  assert.deepEqual([warningCodes(converted), completion(converted.file).status], [['token-dropped'], 0]);
});

test('F16 norms abort llama.cpp; convert mends them, and quantize keeps them as llama-quantize does', async () => {
  const { file } = await toGguf(modelWith({}), { type: 'f32' });
  const narrow = scratchPath('narrow.gguf');
  python(script('narrow_norms.py'), file, narrow);
  assert.equal(completion(narrow).signal, 'SIGABRT');
  assert.equal(completion((await toGguf(narrow)).file).status, 0);
  const quantized = scratchPath('q8_0.gguf');
  assert.deepEqual(warningCodes(await quantize(narrow, quantized, { type: 'q8_0' })), ['needs-f32']);
  assert.equal(fileHash(quantized), fileHash(referenceQuantize(narrow, 'q8_0')));
});
