// Latent attention, and layers for multi-token prediction that follow the model's own.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, diff, getMetadata } from '../../dist/index.js';
import { randomTensors, writeModel } from '../../examples/sample/model.js';
import { DEEPSEEK_V3, deepseekShapes } from '../support/deepseek.js';
import { jsonIn } from '../support/mlx.js';
import { fingerprints, floatsOf, floatTensor, readTensors } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const SMALL = {
  ...DEEPSEEK_V3,
  vocab_size: 320,
  hidden_size: 32,
  intermediate_size: 32,
  num_hidden_layers: 2,
  num_attention_heads: 2,
  num_key_value_heads: 2,
  q_lora_rank: 32,
  kv_lora_rank: 32,
  qk_nope_head_dim: 32,
  qk_rope_head_dim: 8,
  v_head_dim: 16,
  first_k_dense_replace: 1,
  moe_intermediate_size: 32,
  n_routed_experts: 4,
  num_experts_per_tok: 2,
  n_group: 2,
  topk_group: 1,
};
const FLASH = { model_type: 'glm4_moe_lite', architectures: ['Glm4MoeLiteForCausalLM'] };

function toyModel(settings, edit = (tensors) => tensors) {
  const config = { ...SMALL, ...settings };
  return writeModel(scratchPath('latent'), config, edit(randomTensors(deepseekShapes(config), 'F32')));
}

async function converted(source, name, options) {
  const output = scratchPath(name);
  const { warnings } = await convert(source, output, options);
  return { output, messages: warnings.map(({ message }) => message).join('\n') };
}

const namesIn = async (location) => Object.keys(await readTensors(location));

describe('latent attention', () => {
  test('a kv_b_proj in block FP8 is cut with the scale of each value', async () => {
    const name = 'model.layers.0.self_attn.kv_b_proj.weight';
    // E4M3's codes for 1, 2 and 4.
    const levelAt = (row, column) => (row + 2 * column) % 3;
    const codes = Buffer.from(Array.from({ length: 96 * 32 }, (_, at) => 0x38 + 8 * levelAt(at >> 5, at & 31)));
    const quantized = [
      { name, dtype: 'F8_E4M3', shape: [96, 32], data: codes },
      floatTensor(`${name}_scale_inv`, [3, 2], [1, 3, 5, 7, 9, 11]),
    ];
    const valueAt = (row, column) => 2 ** levelAt(row, column) * (1 + 4 * (row >> 5) + 2 * (column >> 4));
    const folder = toyModel({ quantization_config: { quant_method: 'fp8', weight_block_size: [32, 16] } }, (tensors) =>
      tensors.flatMap((tensor) => (tensor.name === name ? quantized : [tensor])),
    );
    // There is no float model to start from, so a second quantization is only warned of.
    assert.match((await converted(folder, 'q8.gguf', { type: 'q8_0' })).messages, /a second time/);
    const tensors = await readTensors((await converted(folder, 'fp8.gguf', { type: 'f32' })).output);
    const keys = floatsOf(tensors['blk.0.attn_k_b.weight']);
    const values = floatsOf(tensors['blk.0.attn_v_b.weight']);
    assert.ok(keys.every((value, at) => value === valueAt(48 * (at >> 10) + (at & 31), (at >> 5) & 31)));
    assert.ok(values.every((value, at) => value === valueAt(48 * (at >> 9) + 32 + ((at >> 5) & 15), at & 31)));
  });

  test('MLX quantizes both pieces, and not the router', async () => {
    const { output } = await converted(toyModel(), 'mlx', { type: 'mlx-4bit-g32' });
    const names = (await namesIn(output)).filter((name) => /layers\.1\..*(embed|mlp\.gate\.).*scales$/.test(name));
    assert.deepEqual(names.toSorted(), [
      'model.layers.1.self_attn.embed_q.scales',
      'model.layers.1.self_attn.unembed_out.scales',
    ]);
  });

  for (const [settings, message] of [
    [{ num_hidden_layers: 27, first_k_dense_replace: 27 }, /q_lora_rank = 32 and 27 layers/],
    [{ rope_interleave: false }, /rope_interleave = false/],
    [
      {
        model_type: 'deepseek_v2',
        scoring_func: 'softmax',
        norm_topk_prob: false,
        topk_method: 'group_limited_greedy',
      },
      /topk_method/,
    ],
  ]) {
    test(`GGUF is refused with ${message.source}`, () =>
      assert.rejects(converted(toyModel(settings), 'refused.gguf'), { code: 'unsupported', message }));
  }
});

describe('a last layer for multi-token prediction', () => {
  test('is named as dropped where the runtime has no use for it', async () => {
    for (const [settings, name, to] of [
      [{}, 'dropped.gguf', 'gguf'],
      [FLASH, 'dropped', 'mlx'],
    ]) {
      const folder = toyModel(settings);
      const { output, messages } = await converted(folder, name, { to });
      assert.match(messages, /multi-token prediction/);
      assert.ok(!(await namesIn(output)).some((each) => /^(blk|model\.layers)\.2\./.test(each)));
      assert.equal((await diff(folder, output)).differs, false);
    }
  });

  test("is kept under llama.cpp's names, and comes back", async () => {
    const folder = toyModel(FLASH);
    const { output } = await converted(folder, 'kept.gguf');
    const { entries } = await getMetadata(output, ['deepseek2.block_count', 'deepseek2.nextn_predict_layers']);
    assert.deepEqual(
      entries.map(({ value }) => value),
      [3, 1],
    );
    assert.ok((await namesIn(output)).includes('blk.2.nextn.shared_head_head.weight'));
    const { output: back } = await converted(output, 'back');
    assert.deepEqual(await fingerprints(back), await fingerprints(folder));
    const { model_type, num_hidden_layers, num_nextn_predict_layers } = jsonIn(back, 'config.json');
    assert.deepEqual([model_type, num_hidden_layers, num_nextn_predict_layers], ['glm4_moe_lite', 2, 1]);
  });

  test('may be declared and not stored', async () => {
    const folder = toyModel(FLASH, (tensors) => tensors.filter(({ name }) => !name.includes('.layers.2.')));
    const { output, messages } = await converted(folder, 'lacking.gguf');
    assert.match(messages, /num_nextn_predict_layers/);
    assert.equal((await getMetadata(output, ['deepseek2.block_count'])).entries[0].value, 2);
  });
});
