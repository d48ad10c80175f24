import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { arrayValue, scalarValue } from '../../../dist/containers/gguf/values.js';
import { convert } from '../../../dist/index.js';
import { llama3Divisors } from '../../../dist/models/shared/rope.js';
import { findLlama3Scaling } from '../../../dist/models/shared/rope-from-gguf.js';
import { Config } from '../../../dist/text/config.js';
import { rebuildTokenizer } from '../../../dist/tokenizers/from-gguf/rebuild.js';
import { refuses, warningCodes } from '../../support/command.js';
import { commandLine } from '../../support/command-line.js';
import { ggufWith } from '../../support/gguf.js';
import { fileHash, fingerprints, floatTensor, readTensors, toGguf, toyGpt2, toyLlama } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { toyModel } from '../../vectors/architectures/cases.js';
import { FAMILIES } from '../../vectors/architectures/families.js';

const ONE_THREAD = { threads: 1 };
const ggufOf = async (source, options) => (await toGguf(source, { ...ONE_THREAD, ...options })).file;

async function toFolder(source, options) {
  const folder = scratchPath('back');
  const result = await convert(source, folder, { ...ONE_THREAD, ...options });
  const read = (name) => fs.readFileSync(path.join(folder, name), 'utf8');
  return { folder, ...result, read, config: JSON.parse(read('config.json')) };
}

/** A copy of a GGUF after `weightsmith meta` with these arguments. */
async function edited(gguf, ...args) {
  const file = scratchPath('edited.gguf');
  fs.copyFileSync(gguf, file);
  const { status, stderr } = await commandLine(['meta', file, ...args]);
  assert.equal(status, 0, stderr);
  return file;
}

const LLAMA3 = { factor: 32, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192 };
const llamaFile = await ggufOf(toyLlama());

describe('the rebuilt folder gives the same GGUF again', () => {
  const llamaWith = (scaling) => () => toyLlama({ config: { rope_theta: 500_000, rope_scaling: scaling } });
  const families = ['mixtral', 'qwen3Moe', 'gemma3', 'phi3', 'qwen35Moe'];
  const sources = {
    'Llama 3': llamaWith({ rope_type: 'llama3', ...LLAMA3 }),
    YaRN: llamaWith({ rope_type: 'yarn', factor: 2.5, original_max_position_embeddings: 64 }),
    'GPT-2': toyGpt2,
    ...Object.fromEntries(families.map((family) => [family, () => toyModel(family)])),
  };
  for (const [name, build] of Object.entries(sources)) {
    test(name, async () => {
      const first = await ggufOf(build());
      // Only BF16 is sure to undo the rounding of log and exp.
      const back = await toFolder(first, name.startsWith('qwen35') ? { type: 'bf16' } : {});
      assert.deepEqual(
        warningCodes(back).filter((code) => code !== 'dropped-tensors'),
        [],
      );
      assert.equal(fileHash(await ggufOf(back.folder)), fileHash(first));
    });
  }
});

describe('config.json', () => {
  test('spells floats as Python does, and says what the tensors are', async () => {
    const source = toyLlama({ config: { tie_word_embeddings: true, rms_norm_eps: 1e-5, rope_theta: 1e6 } });
    const { read, config } = await toFolder(await ggufOf(source));
    assert.match(read('config.json'), /"rms_norm_eps": 1e-05,[^}]*"rope_theta": 1000000\.0,/);
    const { architectures, dtype, tie_word_embeddings: tied, eos_token_id: eos, pad_token_id: pad } = config;
    assert.deepEqual([architectures, dtype, tied, eos, pad], [['LlamaForCausalLM'], 'bfloat16', true, 299, null]);
  });

  test("has just the three keys of LongRoPE that transformers 4's Phi-3 takes", async () => {
    const { config } = await toFolder(await ggufOf(toyModel('phi3')));
    assert.deepEqual(config.rope_scaling, FAMILIES.phi3().config.rope_scaling);
  });

  test('names the keys that it has no place for, and those that it lacks', async () => {
    const extra = await toFolder(await edited(llamaFile, 'set', 'llama.logit_scale', '0.5'));
    assert.deepEqual(warningCodes(extra), ['setting-ignored']);
    assert.match(extra.warnings[0].message, /llama\.logit_scale/);
    const lacking = await toFolder(await edited(llamaFile, 'delete', 'llama.context_length'));
    assert.deepEqual(warningCodes(lacking), ['setting-guessed']);
  });

  test('is refused where it cannot say what llama.cpp computes', async () => {
    const partial = await edited(llamaFile, 'set', 'llama.rope.dimension_count', '8');
    await refuses(toFolder(partial), 'unsupported', /rotates only 8 .*\.safetensors/);
    await convert(partial, scratchPath('weights.safetensors'), ONE_THREAD);
    const bias = floatTensor('model.layers.0.self_attn.o_proj.bias', [256], new Array(256).fill(1));
    const biased = await ggufOf(toyLlama({ written: { attention_bias: true }, edit: (tensors) => [...tensors, bias] }));
    await refuses(toFolder(biased), 'unsupported', /biases for only some/);
  });

  test("of an MLX model is the language model's alone, for transformers", async () => {
    const mlx = await toFolder(toyModel('qwen35'), { to: 'mlx' });
    const { config } = await toFolder(mlx.folder, { to: 'hf' });
    assert.deepEqual([config.model_type, config.hidden_size, config.text_config], ['qwen3_5_text', 64, undefined]);
  });
});

describe("Llama 3's scaling", () => {
  const divisorsOf = (scaling, theta, size) => llama3Divisors(new Config({ ...scaling, rope_theta: theta }, ''), size);

  test('comes back as published', () => {
    assert.deepEqual(findLlama3Scaling(divisorsOf(LLAMA3, 500_000, 64), 500_000), LLAMA3);
    const other = { ...LLAMA3, factor: 16, high_freq_factor: 8, original_max_position_embeddings: 4096 };
    assert.deepEqual(findLlama3Scaling(divisorsOf(other, 500_000, 128), 500_000), other);
  });

  test('is found however few frequencies lie on its slope, and where the slope does not end', () => {
    for (const size of [8, 16, 128]) {
      for (const context of [64, 1000, 8192, 200_000]) {
        for (const [low, high] of [
          [1, 1.1],
          [3, 7],
          [0.5, 32],
        ]) {
          const scaling = { ...LLAMA3, low_freq_factor: low, high_freq_factor: high };
          const divisors = divisorsOf({ ...scaling, original_max_position_embeddings: context }, 10_000, size);
          assert.ok(findLlama3Scaling(divisors, 10_000), JSON.stringify({ size, context, low, high }));
        }
      }
    }
  });

  test('is not made up for other divisors', () => {
    for (const divisors of [
      [1, 8, 2, 8],
      [1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5],
    ])
      assert.equal(findLlama3Scaling(divisors, 10_000), undefined);
  });
});

describe('to MLX', () => {
  for (const family of ['qwen35Moe', 'mixtral']) {
    test(`${family} has the tensors that its folder gives, so no norm is shifted twice`, async () => {
      const source = toyModel(family);
      const routes = [source, await ggufOf(source)].map(async (from) => {
        const prints = await fingerprints((await toFolder(from, { to: 'mlx' })).folder);
        return Object.fromEntries(Object.entries(prints).filter(([name]) => !name.endsWith('A_log')));
      });
      assert.deepEqual(await routes[1], await routes[0]);
    });
  }

  test('quantized tensors are decoded to one 16-bit type', async () => {
    const recipe = scratchPath('recipe.txt');
    fs.writeFileSync(recipe, 'ffn_up=iq4_nl');
    for (const [source, type] of [
      [toyLlama(), 'F16'],
      [toyModel('gemma3'), 'BF16'],
    ]) {
      const result = await toFolder(await ggufOf(source, { type: 'f16', recipe }), { to: 'mlx' });
      assert.deepEqual(warningCodes(result), ['dequantized']);
      const types = Object.values(await readTensors(result.folder)).map(({ dtype }) => dtype);
      assert.deepEqual([...new Set(types)], [type]);
    }
  });

  test('quantizing them again needs consent', async () => {
    const file = await ggufOf(llamaFile, { type: 'iq4_nl' });
    await refuses(toFolder(file, { type: 'mlx-4bit' }), 'requantize', /--allow-requantize/);
    const result = await toFolder(file, { type: 'mlx-4bit', allowRequantize: true });
    assert.deepEqual(warningCodes(result), ['requantize']);
    assert.deepEqual(result.config.quantization, { group_size: 64, bits: 4, mode: 'affine' });
  });

  test('a setting that mlx-lm would pass over is named', async () => {
    const source = toyModel('qwen3Moe', { settings: { rope_scaling: { rope_type: 'linear', factor: 2 } } });
    for (const from of [source, await ggufOf(source)]) {
      const { warnings } = await convert(from, scratchPath('mlx'), { to: 'mlx', dryRun: true });
      assert.match(warnings[0].message, /rope_scaling, which mlx-lm/);
    }
  });

  test('an unknown architecture is refused', () =>
    refuses(toFolder(ggufWith({ tensors: [floatTensor('a', [1], [1])] }), { to: 'mlx' }), 'unknown-architecture'));
});

describe('the tokenizer', () => {
  const NORMAL = 1;
  const CONTROL = 3;
  const USER_DEFINED = 4;

  /** `tokens` are `[text, type, score]`. `keys` follow "tokenizer.". */
  function rebuilt(model, tokens, keys = {}, rows = 100) {
    const typeOf = (value) => ({ string: 'string', number: 'uint32', boolean: 'bool' })[typeof value];
    const encode = (value) => (Array.isArray(value) ? arrayValue('string', value) : scalarValue(typeOf(value), value));
    const column = (type, index, usual) =>
      arrayValue(
        type,
        tokens.map((token) => token[index] ?? usual),
      );
    const metadata = new Map([
      ['tokenizer.ggml.tokens', column('string', 0)],
      ['tokenizer.ggml.token_type', column('int32', 1, NORMAL)],
      ['tokenizer.ggml.scores', column('float32', 2, 0)],
      ...Object.entries({ 'ggml.model': model, ...keys }).map(([key, value]) => [`tokenizer.${key}`, encode(value)]),
    ]);
    const result = rebuildTokenizer({ metadata, rows });
    const parse = (name) => JSON.parse(result.files.get(name)?.toString() ?? 'null');
    return { ...result, json: parse('tokenizer.json'), settings: parse('tokenizer_config.json') };
  }

  const MARKERS = ['<unk>', '<s>', '</s>'].map((text) => [text, CONTROL]);
  const LETTERS = [['a'], ['b'], ['ab'], ['<end>', CONTROL]];
  const BPE = { 'ggml.pre': 'gpt-2', 'ggml.merges': ['a b'], 'ggml.eos_token_id': 3 };

  test('SentencePiece has a merge for each split of each token, by score', () => {
    const pieces = [['a'], ['b'], ['aab', NORMAL, -3], ['aa', NORMAL, -2], ['ab', NORMAL, -1], ['bb', USER_DEFINED]];
    const { json, settings, warnings } = rebuilt('llama', [...MARKERS, ...pieces]);
    assert.deepEqual(json.model.merges, ['a b', 'a a', 'aa b', 'a ab']);
    assert.deepEqual([settings.bos_token, settings.add_bos_token, warnings], ['<s>', true, []]);
    assert.equal(json.added_tokens.at(-1).special, false);
    const unranked = rebuilt('llama', [...MARKERS, ['a'], ['aa'], ['aaa']]);
    assert.deepEqual(warningCodes(unranked), ['tokenizer-merges']);
  });

  test('padding is left out at the end, and keeps its place between tokens', () => {
    const tokens = [...LETTERS, ['[PAD4]', USER_DEFINED], ['__proto__'], ['[PAD6]', USER_DEFINED]];
    const { json } = rebuilt('gpt2', tokens, BPE);
    assert.deepEqual(Object.keys(json.model.vocab), ['a', 'b', 'ab', '<end>', '[PAD4]', '__proto__']);
    assert.equal(json.added_tokens.length, 1);
  });

  test('an ordinary token with a role is not made special', () => {
    const result = rebuilt('gpt2', LETTERS, { ...BPE, 'ggml.padding_token_id': 0, 'ggml.bos_token_id': 2 ** 32 - 1 });
    assert.deepEqual([result.settings.pad_token, result.ids.get('pad'), result.ids.has('bos')], [null, 0, false]);
    assert.deepEqual(warningCodes(result), ['special-token', 'special-token']);
  });

  test('merges that the tokenizers library would refuse are left out', () => {
    const result = rebuilt('gpt2', LETTERS, { ...BPE, 'ggml.merges': ['a b', 'b a', 'ab'] });
    assert.deepEqual([result.json.model.merges, warningCodes(result)], [['a b'], ['tokenizer-merges']]);
  });

  test('chat templates keep their names', () => {
    const templatesOf = (keys) => rebuilt('gpt2', LETTERS, { ...BPE, ...keys }).settings.chat_template;
    assert.equal(templatesOf({ chat_template: 'A\r\n' }), 'A\r\n');
    assert.deepEqual(templatesOf({ chat_template: 'A', 'chat_template.rag': 'B', chat_templates: ['rag'] }), [
      { name: 'default', template: 'A' },
      { name: 'rag', template: 'B' },
    ]);
  });

  test('one that cannot be rebuilt is left out, with the reason', () => {
    for (const [result, reason] of [
      [rebuilt('rwkv', LETTERS), /kind "rwkv"/],
      [rebuilt('gpt2', LETTERS, { ...BPE, 'ggml.pre': 'default' }), /pre-tokenizer "default"/],
      [rebuilt('gpt2', LETTERS, { ...BPE, 'ggml.merges': 7 }), /merges that is not a list/],
      [rebuilt('gpt2', [...LETTERS, ['a']], BPE), /"a" twice/],
      [rebuilt('gpt2', LETTERS, BPE, 3), /4 tokens, but 3 rows/],
    ]) {
      assert.deepEqual([result.files.size, ...warningCodes(result)], [0, 'no-tokenizer']);
      assert.match(result.warnings[0].message, reason);
    }
  });

  test("generation_config.json has llama.cpp's stop tokens and the GGUF's sampling", async () => {
    const changes = [
      'tokenizer.ggml.eos_token_id',
      '298',
      'general.sampling.temp',
      '0.6',
      'general.sampling.top_k',
      '20',
    ];
    const { read } = await toFolder(await edited(llamaFile, 'set', ...changes));
    assert.deepEqual(JSON.parse(read('generation_config.json')), {
      bos_token_id: 299,
      eos_token_id: [298, 299],
      pad_token_id: null,
      do_sample: true,
      temperature: 0.6,
      top_k: 20,
    });
  });
});
