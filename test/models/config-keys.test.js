// A setting reaches the output, or is named.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { cast, convert } from '../../dist/index.js';
import { warningCodes } from '../support/command.js';
import { jsonIn, toFolder } from '../support/mlx.js';
import { toyGpt2, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const llama = (config) => toyLlama({ config: { hidden_size: 64, intermediate_size: 64, ...config } });
const plan = (source, to, options) =>
  convert(source, scratchPath(to === 'gguf' ? 'out.gguf' : 'out'), { to, dryRun: true, ...options });

test('unknown keys and custom code are named where the layout changes', async () => {
  const source = llama({
    logit_scale: 0.5,
    is_causal: false,
    rope_scaling: { rope_type: 'linear', factor: 2, alpha: 3 },
    auto_map: { AutoModelForCausalLM: 'modeling_own.OwnForCausalLM' },
  });
  for (const to of ['gguf', 'mlx']) {
    const result = await plan(source, to);
    assert.deepEqual(warningCodes(result), ['unknown-setting', 'custom-code']);
    assert.match(result.warnings[0].message, /logit_scale, is_causal and rope_scaling\.alpha,/);
  }
  assert.deepEqual((await plan(source, 'hf')).warnings, []);
});

test('the keys of published models give no warning', async () => {
  const sources = [
    llama({ is_llama_config: true, rope_interleaved: false, pretraining_tp: 1, unsloth_version: '1', later: null }),
    toyModel('qwen2', { settings: { use_mrope: false, max_window_layers: 21, attention_dropout: 0.1 } }),
    toyModel('phi3', {
      settings: { auto_map: { AutoModelForCausalLM: 'modeling_phi3.Phi3ForCausalLM' }, mlp_bias: false },
    }),
  ];
  for (const source of sources) {
    for (const to of ['gguf', 'mlx']) assert.deepEqual((await plan(source, to)).warnings, []);
  }
});

test('a setting that mlx-lm does not follow is named', async () => {
  const CASES = [
    [llama({ hidden_act: 'gelu' }), /hidden_act = "gelu"/],
    [llama({ model_type: 'mistral', sliding_window: 16 }), /sliding_window/],
    [llama({ model_type: 'mistral', max_position_embeddings: 8192 }), /4096 tokens/],
    [toyModel('mixtral', { settings: { sliding_window: 16 } }), /sliding_window/],
    [toyModel('qwen2', { settings: { use_sliding_window: true, max_window_layers: 0 } }), /sliding_window/],
    [toyModel('gemma3', { settings: { use_bidirectional_attention: true } }), /use_bidirectional_attention/],
    [toyGpt2({ config: { n_embd: 64, scale_attn_weights: false } }), /scale_attn_weights/],
  ];
  for (const [source, named] of CASES) {
    const { warnings } = await plan(source, 'mlx');
    assert.match(warnings.find(({ code }) => code === 'setting-ignored').message, named);
  }
});

test("transformers' defaults are spelled out where mlx-lm has others", async () => {
  const configOf = async (source) => jsonIn((await toFolder(source, { to: 'mlx', threads: 1 })).folder, 'config.json');
  assert.equal((await configOf(toyModel('gemma3'))).text_config.sliding_window, 4096);
  const yarn = await configOf(llama({ rope_scaling: { rope_type: 'yarn', factor: 2 } }));
  assert.equal(yarn.rope_scaling.original_max_position_embeddings, 2048);
});

test('Gemma 3 in F16 gives a warning, and other types and families do not', async () => {
  const gemma = toyModel('gemma3');
  const warns = (result) => warningCodes(result).includes('f16-activations');
  assert.ok(warns(await toFolder(gemma, { dryRun: true }, cast)));
  for (const to of ['gguf', 'hf', 'mlx']) {
    assert.ok(warns(await plan(gemma, to, { type: 'f16' })), to);
    assert.ok(!warns(await plan(gemma, to)), to);
  }
  assert.ok(!warns(await plan(gemma, 'gguf', { type: 'q8_0' })));
  assert.ok(!warns(await plan(llama(), 'gguf', { type: 'f16' })));
});
