// Mamba hybrids: the choice of a family, folded multipliers, and what is refused.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, diff, getMetadata } from '../../dist/index.js';
import { architectureOfConfig } from '../../dist/models/index.js';
import { expertName } from '../../dist/models/shared/rules.js';
import { completeSettings } from '../../dist/models/shared/settings.js';
import { Config } from '../../dist/text/config.js';
import { llamaConfig, randomTensors, writeModel } from '../../examples/sample/model.js';
import { warningCodes } from '../support/command.js';
import { jsonIn } from '../support/mlx.js';
import { fingerprints, floatsOf, readTensors } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const SIZES = {
  vocab_size: llamaConfig().vocab_size,
  hidden_size: 64,
  intermediate_size: 64,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
};
const MAMBA = { mamba_n_heads: 8, mamba_d_state: 16 };

/** The names and shapes that the tensor map asks for. The conformance tests hold those to transformers. */
function shapesOf(values) {
  const config = new Config(values, 'config.json');
  const architecture = architectureOfConfig(config);
  const rules = architecture.text.rules(completeSettings(architecture, config));
  const stored = rules.filter(({ optional, role }) => !optional || (role === 'head' && !values.tie_word_embeddings));
  const entries = stored.flatMap(({ hf, shapes: [shape], experts = 1 }) => {
    const { names, fused } = hf.written;
    if (fused) return [[names[0], [experts, fused.matrices * shape[0], shape[1]]]];
    return Array.from({ length: experts }, (_, expert) => [expertName(names[0], expert), shape]);
  });
  return [...new Map(entries)];
}

function toy(settings, { written = {}, dtype = 'F32' } = {}) {
  const config = { ...SIZES, ...settings };
  return writeModel(scratchPath('model'), { ...config, ...written }, randomTensors(shapesOf(config), dtype));
}

async function converted(source, to, options) {
  const output = scratchPath(to === 'gguf' ? 'out.gguf' : 'out');
  return { output, codes: warningCodes(await convert(source, output, { to, ...options })) };
}

async function metadataOf(file) {
  return Object.fromEntries((await getMetadata(file)).entries.map(({ key, value }) => [key, value]));
}

describe('Granite 4', () => {
  const granite = { model_type: 'granitemoehybrid', ...MAMBA, shared_intermediate_size: 32 };
  const attending = { ...granite, layer_types: ['attention', 'full_attention'], position_embedding_type: 'rope' };
  const hybrid = { ...granite, layer_types: ['linear_attention', 'attention'], num_local_experts: 2 };

  for (const [name, settings] of [
    ['granitehybrid', hybrid],
    ['granitemoe', { ...attending, num_local_experts: 2 }],
    ['granite', { ...attending, num_local_experts: 0 }],
  ]) {
    test(`goes to GGUF as ${name}, and comes back as itself`, async () => {
      const source = toy(settings);
      const { output } = await converted(source, 'gguf');
      assert.equal((await metadataOf(output))['general.architecture'], name);
      const back = await converted(output, 'hf');
      assert.deepEqual(back.codes, []);
      assert.equal(jsonIn(back.output, 'config.json').model_type, 'granitemoehybrid');
      assert.deepEqual(
        Object.keys(await readTensors(back.output)).sort(),
        Object.keys(await readTensors(source)).sort(),
      );
    });
  }

  test('what llama.cpp computes otherwise is refused by its key', async () => {
    for (const [key, value] of Object.entries({ mamba_n_groups: 2, mamba_expand: 3, time_step_limit: [0.01, 1] })) {
      const refusal = { code: 'unsupported', message: new RegExp(key) };
      await assert.rejects(converted(toy({ ...hybrid, [key]: value }), 'gguf'), refusal);
    }
  });
});

test("mlx-lm's Granite has 8 bits where a block ends", async () => {
  const { output } = await converted(toy({ model_type: 'granite', num_hidden_layers: 1 }), 'mlx', { type: 'mlx-4bit' });
  const { quantization } = jsonIn(output, 'config.json');
  const precise = Object.keys(quantization).filter((name) => quantization[name].bits === 8);
  assert.deepEqual(precise.sort(), ['lm_head', 'model.layers.0.mlp.down_proj', 'model.layers.0.self_attn.o_proj']);
});

describe('Nemotron-H', () => {
  const nemotron = {
    model_type: 'nemotron_h',
    num_hidden_layers: 3,
    head_dim: 16,
    mamba_num_heads: 8,
    mamba_head_dim: 8,
    ssm_state_size: 8,
    n_routed_experts: 2,
    moe_intermediate_size: 32,
    moe_shared_expert_intermediate_size: 32,
  };

  test('multi-token prediction is one more block, with attention and experts', async () => {
    const source = toy({ ...nemotron, hybrid_override_pattern: 'M*E', num_nextn_predict_layers: 1 });
    const { output } = await converted(source, 'gguf');
    const metadata = await metadataOf(output);
    assert.deepEqual(metadata['nemotron_h_moe.attention.head_count_kv'], [0, 2, 0, 2]);
    assert.deepEqual(metadata['nemotron_h_moe.feed_forward_length'], [0, 0, 32, 32]);
    const back = (await converted(output, 'hf')).output;
    const { hybrid_override_pattern, num_nextn_predict_layers } = jsonIn(back, 'config.json');
    assert.deepEqual([hybrid_override_pattern, num_nextn_predict_layers], ['M*E', 1]);
    assert.deepEqual(Object.keys(await readTensors(back)).sort(), Object.keys(await readTensors(source)).sort());
  });

  test('llama.cpp cannot mix experts with plain feed-forward layers', async () => {
    const source = toy({ ...nemotron, hybrid_override_pattern: 'M-E' });
    await assert.rejects(converted(source, 'gguf'), { code: 'unsupported', message: /hybrid_override_pattern/ });
  });
});

test("a wrapper's language model is the family that its text_config names", async () => {
  const text = { ...SIZES, model_type: 'lfm2', layer_types: ['conv', 'full_attention'], tie_word_embeddings: true };
  const tensors = randomTensors(shapesOf(text));
  const nested = tensors.map((tensor) => ({ ...tensor, name: tensor.name.replace('model.', 'model.language_model.') }));
  const wrapper = { model_type: 'lfm2_vl', downsample_factor: 2, text_config: text };
  const wrapped = writeModel(scratchPath('wrapped'), wrapper, nested);
  const bare = writeModel(scratchPath('bare'), text, tensors);

  const [fromWrapped, fromBare] = [await converted(wrapped, 'mlx'), await converted(bare, 'mlx')];
  assert.deepEqual(fromWrapped.codes, []);
  assert.deepEqual(await fingerprints(fromWrapped.output), await fingerprints(fromBare.output));
  const named = { ...jsonIn(fromBare.output, 'config.json'), architectures: ['Lfm2ForCausalLM'] };
  assert.deepEqual(jsonIn(fromWrapped.output, 'config.json'), named);

  const other = writeModel(scratchPath('other'), { ...wrapper, text_config: { ...text, model_type: 'gpt2' } }, nested);
  await assert.rejects(converted(other, 'gguf'), { code: 'unknown-architecture' });
});

describe("Falcon-H1's multipliers", () => {
  const falcon = {
    model_type: 'falcon_h1',
    ...MAMBA,
    mamba_d_ssm: 32,
    tie_word_embeddings: true,
    embedding_multiplier: 4,
    lm_head_multiplier: 0.5,
    ssm_in_multiplier: 2,
    ssm_multipliers: [1, 2, 4, 8, 16],
  };

  test('are folded by ranges of rows, and those of a tied head into the last norm', async () => {
    const source = toy(falcon);
    const [before, after] = [await readTensors(source), await readTensors((await converted(source, 'gguf')).output)];
    const ratio = (hf, gguf, at) => floatsOf(after[gguf])[at] / floatsOf(before[`model.${hf}`])[at];
    const rows = [31, 32, 63, 64, 80, 96, 103];
    const ratios = rows.map((row) => ratio('layers.0.mamba.in_proj.weight', 'blk.0.ssm_in.weight', row * 64));
    assert.deepEqual(ratios, [2, 4, 4, 8, 16, 32, 32]);
    assert.equal(ratio('final_layernorm.weight', 'output_norm.weight', 0), 1 / 8);
  });

  test('leave the float type as it was, and are taken out again on the way back from MLX', async () => {
    const source = toy(falcon, { dtype: 'BF16' });
    const { output } = await converted(source, 'mlx');
    assert.deepEqual(await fingerprints((await converted(output, 'hf')).output), await fingerprints(source));
    const quantized = await converted(source, 'gguf', { type: 'q8_0' });
    const { weights } = await diff(source, quantized.output);
    assert.deepEqual(new Set(weights.map(({ status }) => status)), new Set(['identical', 'close']));
  });
});

test("mlx-lm weighs Jamba's experts otherwise", async () => {
  const source = toy({ model_type: 'jamba', num_experts: 2, attn_layer_period: 2, attn_layer_offset: 1 });
  await assert.rejects(converted(source, 'mlx'), { code: 'unsupported', message: /num_experts = 2/ });
});
