import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import {
  fileHash,
  fingerprints,
  floatsOf,
  floatTensor,
  readTensors,
  toGguf,
  toyGpt2,
  toyLlama,
} from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { LLAMA3_ROPE, QUANTIZED_TYPES } from '../vectors/models/cases.js';
import { EXPECTED } from '../vectors/models/index.js';

const plan = (source, options) => toGguf(source, { ...options, dryRun: true });
const without = (name) => (tensors) => tensors.filter((tensor) => tensor.name !== name);
const renaming = (pattern, replacement) => (tensors) =>
  tensors.map((tensor) => ({ ...tensor, name: tensor.name.replace(pattern, replacement) }));

describe('tied embeddings', () => {
  for (const flag of [true, false]) {
    for (const hasHead of [true, false]) {
      const folder = toyLlama({ config: { tie_word_embeddings: !hasHead }, written: { tie_word_embeddings: flag } });
      const warnings = flag === hasHead ? ['tied-embeddings'] : [];

      test(`flag ${flag}, head ${hasHead}: the GGUF has a head if one is stored`, async () => {
        const converted = await toGguf(folder);
        assert.deepEqual(warningCodes(converted), warnings);
        assert.equal('output.weight' in (await readTensors(converted.file)), hasHead);
        for (const type of ['f16', ...QUANTIZED_TYPES]) {
          const [{ tensors }] = (await plan(converted.file, { type })).files;
          const head = tensors.find(({ name }) => name === (hasHead ? 'output.weight' : 'token_embd.weight'));
          assert.equal(head.dtype, { f16: 'F16', q8_0: 'Q8_0' }[type] ?? 'Q6_K');
        }
      });

      test(`flag ${flag}, head ${hasHead}: a folder never asks for a head that it lacks`, async () => {
        const output = scratchPath('out');
        assert.deepEqual(warningCodes(await convert(folder, output)), warnings);
        assert.equal(
          JSON.parse(fs.readFileSync(path.join(output, 'config.json'))).tie_word_embeddings,
          flag || !hasHead,
        );
      });
    }
  }

  test('a tied matrix stored only as the head serves as the embedding', async () => {
    const config = { tie_word_embeddings: true };
    const asHead = toyLlama({ config, edit: renaming('model.embed_tokens', 'lm_head') });
    assert.equal(fileHash((await toGguf(asHead)).file), fileHash((await toGguf(toyLlama({ config }))).file));
  });
});

describe('RoPE', () => {
  const YARN = { rope_type: 'yarn', factor: 4, original_max_position_embeddings: 512 };

  for (const scaling of [{ rope_type: 'default' }, { rope_type: 'linear', factor: 2 }, YARN, LLAMA3_ROPE]) {
    test(`${scaling.rope_type} reads the same in both config layouts`, async () => {
      const { rope_type: type, ...rest } = scaling;
      const older = await toGguf(toyLlama({ config: { rope_theta: 500_000, rope_scaling: { type, ...rest } } }));
      const newer = await toGguf(
        toyLlama({ config: { rope_theta: undefined, rope_parameters: { ...scaling, rope_theta: 500_000 } } }),
      );
      assert.equal(fileHash(newer.file), fileHash(older.file));
      const { metadata } = await inspect(newer.file);
      assert.equal(metadata['llama.rope.freq_base'], 500_000);
      assert.equal(metadata['llama.rope.scaling.factor'], { linear: 2, yarn: 4 }[type]);
    });
  }

  test("Llama 3's frequency factors are the converter's, to a few ulp", async () => {
    const { file } = await toGguf(toyLlama({ config: { rope_scaling: LLAMA3_ROPE } }), { type: 'q8_0' });
    const factors = floatsOf((await readTensors(file))['rope_freqs.weight']);
    assert.equal(factors.length, EXPECTED.llama3RopeFrequencies.length);
    for (const [index, expected] of EXPECTED.llama3RopeFrequencies.entries()) {
      assert.ok(Math.abs(factors[index] / expected - 1) <= 4 * 2 ** -23, `${factors[index]} is not ${expected}`);
    }
  });

  test('an unknown scaling type is refused', () =>
    refuses(plan(toyLlama({ config: { rope_scaling: { type: 'spiral' } } })), 'unsupported', /spiral/, /yarn/));

  test('settings that llama.cpp ignores are named', async () => {
    for (const config of [
      { rope_scaling: { type: 'dynamic', factor: 2 } },
      { rope_scaling: { ...YARN, beta_fast: 16 } },
      { model_type: 'mistral', sliding_window: 128 },
    ]) {
      assert.deepEqual(warningCodes(await plan(toyLlama({ config }))), ['setting-ignored']);
    }
  });
});

test("GPT-2's prefix is optional, and its masks are dropped by name", async () => {
  const masks = ['h.0.attn.bias', 'h.1.attn.masked_bias'].map((name) => floatTensor(name, [1], [-Infinity]));
  const bare = await toGguf(toyGpt2({ edit: (tensors) => [...renaming('transformer.', '')(tensors), ...masks] }));
  assert.deepEqual(await fingerprints(bare.file), await fingerprints((await toGguf(toyGpt2())).file));
  assert.deepEqual(
    bare.dropped.map(({ name }) => name),
    ['h.0.attn.bias', 'h.1.attn.masked_bias'],
  );
  assert.deepEqual(warningCodes(bare), ['dropped-tensors']);
});

test('an unknown architecture is inspected and cast, and its GGUF is refused with the way forward', async () => {
  const folder = toyLlama({ written: { model_type: 'novel' } });
  assert.equal((await inspect(folder)).architecture, 'novel');
  assert.deepEqual(
    (await convert(folder, scratchPath('out'), { type: 'f16' })).types.map(({ name }) => name),
    ['F16'],
  );
  const forward = /"novel".*convert_hf_to_gguf\.py.*weightsmith quantize.*list architectures/;
  await refuses(plan(folder), 'unknown-architecture', forward);
  const [warning] = (await inspect(folder)).warnings;
  assert.equal(warning.code, 'unknown-architecture');
  assert.match(warning.message, forward);
});

test('a family that cannot be checked is refused by its name', async () => {
  const names = { gemma3n_text: /Gemma 3n/, lfm3: /LFM3/, deepseek_v4: /DeepSeek V4/, kimi_k3: /Kimi K3/ };
  for (const [model_type, name] of Object.entries(names)) {
    await refuses(plan(toyLlama({ written: { model_type } })), 'unknown-architecture', name, /weightsmith quantize/);
  }
});

describe('a model that contradicts its config', () => {
  const FAULTS = [
    [
      'missing-tensor',
      { edit: without('model.layers.1.mlp.up_proj.weight') },
      /model\.layers\.1\.mlp\.up_proj\.weight/,
    ],
    ['missing-tensor', { edit: without('model.embed_tokens.weight') }, /embed_tokens/],
    [
      'unexpected-tensor',
      { edit: (tensors) => [...tensors, floatTensor('model.layers.1.mlp.up_proj.scale', [1], [2])] },
      /1 tensor.*up_proj\.scale/,
    ],
    ['bad-shape', { written: { num_key_value_heads: 4 } }, /k_proj\.weight has shape \[128, 256\].*\[256, 256\]/],
    ['bad-config', { written: { hidden_size: '256' } }, /config\.json has hidden_size = "256"/],
    ['bad-config', { written: { num_attention_heads: null } }, /has no num_attention_heads/],
    ['bad-config', { written: { num_hidden_layers: 1e9 } }, /at most 4096/],
  ];
  for (const [code, model, pattern] of FAULTS) {
    test(`${code}: ${pattern.source}`, async () => {
      const folder = toyLlama(model);
      await refuses(plan(folder), code, pattern);
      assert.deepEqual(warningCodes(await inspect(folder)), [code]);
    });
  }

  test('an activation that llama.cpp would not run is refused', () =>
    refuses(plan(toyLlama({ config: { hidden_act: 'relu' } })), 'unsupported', /hidden_act = "relu"/));

  test("the embedding's rows win over vocab_size, and bound the token ids", async () => {
    const padded = await toGguf(toyLlama({ config: { vocab_size: 320 }, written: { vocab_size: 300 } }));
    assert.deepEqual(warningCodes(padded), ['vocabulary-size', 'tokens-padded']);
    assert.equal((await inspect(padded.file)).metadata['tokenizer.ggml.tokens'].length, 320);
    await refuses(plan(toyLlama({ config: { vocab_size: 294 } })), 'bad-tokenizer', /294/);
  });
});
