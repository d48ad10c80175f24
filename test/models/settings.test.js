import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { inspect } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { toGguf } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel, withTokens } from '../vectors/architectures/cases.js';

const plan = (source, options) => toGguf(source, { ...options, dryRun: true });
const metadataOf = async ({ file }) => (await inspect(file)).metadata;
const warningsOf = (result) => warningCodes(result).filter((code) => code !== 'dropped-tensors');

describe('MTP layers are counted from the tensors', () => {
  for (const declared of [true, false]) {
    for (const stored of [true, false]) {
      test(`declared ${declared}, stored ${stored}`, async () => {
        const settings = { mtp_num_hidden_layers: declared ? 1 : undefined };
        const edit = (tensors) => tensors.filter(({ name }) => stored || !name.startsWith('mtp.'));
        const converted = await toGguf(toyModel('qwen35', { settings, edit }));
        assert.deepEqual(warningsOf(converted), declared === stored ? [] : ['mtp-layers']);
        const metadata = await metadataOf(converted);
        assert.equal(metadata['qwen35.block_count'], stored ? 3 : 2);
        assert.equal(metadata['qwen35.nextn_predict_layers'], stored ? 1 : undefined);
        assert.equal(
          converted.files[0].tensors.filter(({ name }) => name.startsWith('blk.2.')).length,
          stored ? 15 : 0,
        );
      });
    }
  }

  test('part of a layer is an error', () => {
    const edit = (tensors) => tensors.filter(({ name }) => name !== 'mtp.fc.weight');
    return refuses(plan(toyModel('qwen35', { edit })), 'missing-tensor', /mtp\.fc\.weight/);
  });
});

test('a config without model_type is known by its class', async () => {
  const [{ tensors }] = (await plan(toyModel('qwen3Moe', { settings: { model_type: undefined } }))).files;
  assert.ok(tensors.some(({ name }) => name === 'blk.0.ffn_up_exps.weight'));
});

describe('a setting that llama.cpp would compute otherwise is refused', () => {
  const LIKE_27B = { num_hidden_layers: 62, num_attention_heads: 2, num_key_value_heads: 1, head_dim: 8 };
  const REFUSED = [
    ['qwen2', { head_dim: 32 }, /head_dim = 32.* with 16/],
    ['qwen2', { rope_scaling: { rope_type: 'llama3' } }, /"llama3"/],
    ['qwen3', { attention_bias: true }, /attention_bias = true/],
    ['qwen3Moe', { norm_topk_prob: undefined }, /norm_topk_prob = false/],
    ['qwen3Moe', { mlp_only_layers: [0] }, /mlp_only_layers = \[0\]/],
    ['gemma3', { query_pre_attn_scalar: 168 }, /query_pre_attn_scalar = 168.* with 256/],
    ['gemma3', { ...LIKE_27B, query_pre_attn_scalar: 8 }, /query_pre_attn_scalar = 8.* with 32/],
    ['gemma3', { attn_logit_softcapping: 50 }, /attn_logit_softcapping = 50/],
    ['gemma3', { rope_parameters: { sliding_attention: { rope_type: 'linear' } } }, /sliding-window layers/],
    ['qwen35', { linear_value_head_dim: 64 }, /linear_value_head_dim = 64/],
  ];
  for (const [family, settings, pattern] of REFUSED) {
    test(`${family}: ${pattern.source}`, () => refuses(plan(toyModel(family, { settings })), 'unsupported', pattern));
  }
});

describe('a setting that cannot be right is named', () => {
  const FAULTS = [
    ['mixtral', { num_experts_per_tok: 4 }, /num_experts_per_tok = 4; expected at most 3/],
    ['mixtral', { num_local_experts: 1e9 }, /at most 4096/],
    ['phi3', { partial_rotary_factor: 1 }, /long_factor .* expected 8 numbers/],
    ['phi3', { partial_rotary_factor: 2 }, /partial_rotary_factor = 2/],
    ['qwen35', { linear_num_key_heads: 3 }, /a multiple of 3/],
    ['qwen35', { layer_types: ['linear_attention'] }, /layer_types .* a list of 2/],
    ['qwen35', { rope_parameters: { mrope_section: [4] } }, /mrope_section = \[4\]/],
  ];
  for (const [family, settings, pattern] of FAULTS) {
    test(`${family}: ${pattern.source}`, () => refuses(plan(toyModel(family, { settings })), 'bad-config', pattern));
  }
});

test('a setting that llama.cpp ignores is warned of, but only where it is in use', async () => {
  for (const [family, settings] of [
    ['qwen2', { use_sliding_window: true }],
    ['phi3', { sliding_window: 2047 }],
    ['qwen35', { rope_parameters: { mrope_section: [1, 2, 1] } }],
  ]) {
    assert.deepEqual(warningsOf(await plan(toyModel(family, { settings }))), ['setting-ignored'], family);
    assert.deepEqual(warningsOf(await plan(toyModel(family))), [], family);
  }
});

test("Gemma 3's image token needs no row", async () => {
  const folder = withTokens(toyModel('gemma3'), { '<image_soft_token>': false });
  assert.deepEqual(warningsOf(await plan(folder)), ['token-dropped']);
});

describe('the name that makes llama.cpp strip space after special tokens', () => {
  const phiWith = (tokens) =>
    withTokens(toyModel('phi3', { settings: { vocab_size: 300 + Object.keys(tokens).length } }), tokens);
  const PHI3 = { '<unk>': false, '<s>': false, '</s>': true, '<|end|>': true };
  const PHI4 = { '<|end|>': true };
  const CASES = [
    ["is given with Phi-3's tokens", PHI3, /^Phi3$/, []],
    ['is not given if no token strips', { ...PHI3, '</s>': false, '<|end|>': false }, /^Phi 3$/, []],
    ['is not given without the tokens that llama.cpp looks up', PHI4, /^Phi 3$/, ['tokenizer-token-options']],
    [
      'brings a warning for a token that should not strip',
      { ...PHI3, '<a>': false },
      /^Phi3$/,
      ['tokenizer-token-options'],
    ],
  ];
  for (const [title, tokens, name, warnings] of CASES) {
    test(title, async () => {
      const converted = await toGguf(phiWith(tokens));
      assert.match((await metadataOf(converted))['general.name'], name);
      assert.deepEqual(warningsOf(converted), warnings);
    });
  }

  test("is worked into the model's own name", async () => {
    const names = { 'Phi-3-mini-4k': 'Phi-3 Mini 4k', tuned: 'Tuned (Phi-3)' };
    for (const [folderName, name] of Object.entries(names)) {
      const folder = scratchPath(folderName);
      fs.renameSync(phiWith(PHI3), folder);
      assert.equal((await metadataOf(await toGguf(folder)))['general.name'], name);
    }
  });

  test("is checked when it is the user's own", async () => {
    assert.deepEqual(warningsOf(await plan(phiWith(PHI3), { name: 'Mine' })), ['tokenizer-token-options']);
    await refuses(plan(phiWith(PHI4), { name: 'My Phi3' }), 'usage', /"<\/s>"/, /--name/);
  });
});
