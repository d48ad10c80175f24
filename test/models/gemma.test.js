// The settings of Gemma 2, Gemma 4 and Muse Glimmer. Expected values are from llama.cpp v0.9.0's converter and loader.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { architectureOfConfig } from '../../dist/models/index.js';
import { enclosed, extrasOf } from '../../dist/models/shared/architecture.js';
import { completeSettings } from '../../dist/models/shared/settings.js';
import { Config } from '../../dist/text/config.js';

const SMALL = { num_hidden_layers: 4, hidden_size: 64, intermediate_size: 96, num_attention_heads: 4, head_dim: 32 };
const ALTERNATING = ['sliding_attention', 'full_attention', 'sliding_attention', 'full_attention'];
const GEMMA4 = { model_type: 'gemma4_text', layer_types: ALTERNATING, num_key_value_heads: 2, attention_k_eq_v: true };
const MUSE = { model_type: 'muse_glimmer' };

function settle(values) {
  const declared = new Config({ ...SMALL, vocab_size: 320, ...values }, 'config.json');
  const architecture = architectureOfConfig(declared);
  const settings = completeSettings(architecture, declared);
  const { metadata, constants } = extrasOf(architecture, settings);
  const keys = Object.fromEntries(metadata.map(([key, , value]) => [key, value]));
  return { architecture, settings, keys, constants };
}

test("Gemma 4's full layers are read from the published keys and from per_layer_config", () => {
  const heads = { head_dim: 64, num_key_value_heads: 1 };
  const forms = [
    { global_head_dim: 64, num_global_key_value_heads: 1 },
    { per_layer_config: { '01': heads, '03': heads } },
  ];
  for (const form of forms) {
    const { keys, constants } = settle({ ...GEMMA4, ...form });
    assert.deepEqual(keys['attention.head_count_kv'], [2, 1, 2, 1]);
    assert.deepEqual(constants[0].values, [...Array(8).fill(1), ...Array(24).fill(1e30)]);
  }
});

test("a Gemma 4 without a soft cap does not get llama.cpp's default", () => {
  assert.equal(settle(GEMMA4).keys.final_logit_softcapping, 0);
});

for (const [key, values] of Object.entries({
  per_layer_config: { ...GEMMA4, per_layer_config: { 3: { head_dim: 64 } } },
  num_kv_shared_layers: { ...GEMMA4, num_kv_shared_layers: 1 },
  layer_rope_theta: { ...MUSE, layer_types: ALTERNATING },
  attn_logit_softcapping: { model_type: 'gemma2', attn_logit_softcapping: null },
})) {
  test(`${values.model_type} is refused by ${key} where llama.cpp would not follow it`, () => {
    assert.throws(() => settle(values), new RegExp(key));
  });
}

test("Muse Glimmer's scale comes back only from norms that hold nothing else", () => {
  const { architecture, settings, constants } = settle({ ...MUSE, qk_scale_factor: 2.5, rope_theta: 10_000 });
  const vectors = new Map(constants.map(({ name, values }) => [name, values]));
  const back = () => architecture.text.fromGguf({ settings, stored: new Config({}, 'm.gguf'), vectors });
  assert.equal(back().qk_scale_factor.text, '2.5');
  vectors.get('blk.3.attn_k_norm.weight')[5] = 0.5;
  assert.throws(back, /blk\.3\.attn_k_norm/);
});

test('a language model with no class of its own goes into text_config once', () => {
  const { architecture } = settle(MUSE);
  const config = enclosed(architecture, { ...MUSE, hidden_size: 64 });
  assert.deepEqual([config.model_type, config.text_config], ['muse_glimmer', { hidden_size: 64 }]);
  assert.deepEqual(enclosed(architecture, config), config);
});
