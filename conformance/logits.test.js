// For each architecture, llama.cpp on our F32 GGUF must compute what transformers computes on the source.
// So must transformers, on the folder that we rebuild from that GGUF.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert } from '../dist/index.js';
import { toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { toyModel, withTokens } from '../test/vectors/architectures/cases.js';
import {
  dbrx,
  EXACT,
  GELU,
  gemma3,
  gpt2,
  llama,
  longRope,
  mixtral,
  PLAIN_MODELS,
  phi3,
  qwen2,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  TEXT,
  withVision,
  YARN,
} from './models.js';
import { assertSameLogits, randomModels, relativeError, transformersLogits } from './reference.js';
import { llamaProgram, run } from './tools.js';

const rope = (parameters) => llama({ rope_parameters: { rope_theta: 10_000, ...parameters } });
const FUSED = { save: { save_original_format: false } };

const CASES = [
  ...PLAIN_MODELS.map(({ name, config }) => [name, config]),
  ['Llama', llama()],
  ['Llama, tied, with one key head', llama({ tie_word_embeddings: true, num_key_value_heads: 1 })],
  ['Llama with biases and wide heads', llama({ attention_bias: true, mlp_bias: true, head_dim: 96 })],
  ['Llama with linear RoPE', rope({ rope_type: 'linear', factor: 4 })],
  ['Llama with YaRN', rope(YARN)],
  [
    'Llama 3',
    rope({
      rope_type: 'llama3',
      factor: 8,
      low_freq_factor: 1,
      high_freq_factor: 4,
      original_max_position_embeddings: 64,
    }),
  ],
  ['Mistral', llama({ model_type: 'mistral', sliding_window: null })],
  ['GPT-2', gpt2(), { tolerance: GELU }],
  ['GPT-2, untied, with a narrow MLP', gpt2({ tie_word_embeddings: false, n_inner: 320 }), { tolerance: GELU }],
  ['Mixtral with fused experts', mixtral(), FUSED],
  ['Qwen2', qwen2()],
  ['Qwen2, tied, with YaRN', qwen2({ tie_word_embeddings: true, rope_parameters: YARN })],
  ['Qwen3-MoE', qwen3Moe()],
  ['Qwen3-MoE with fused experts', qwen3Moe(), FUSED],
  ['Gemma 3', gemma3(), { tolerance: GELU }],
  ['Gemma 3 with vision', withVision(gemma3()), { tolerance: GELU }],
  [
    'Gemma 3 with every second layer full, and capped logits',
    gemma3({ num_hidden_layers: 2, sliding_window_pattern: 2, final_logit_softcapping: 1.5 }),
    { tolerance: GELU },
  ],
  ['Phi-3', phi3()],
  ['DBRX', dbrx()],
  ['Phi-3 beyond its original context', phi3({ original_max_position_embeddings: 32, rope_parameters: longRope(32) })],
  [
    'Phi-4-mini within its original context',
    phi3({
      tie_word_embeddings: true,
      original_max_position_embeddings: 1024,
      rope_parameters: longRope(24, { partial_rotary_factor: 0.75, factor: 4 }),
    }),
  ],
  ['Qwen3.5', qwen35()],
  [
    'Qwen3.5, tied, with as many value heads as key heads and every second layer full',
    qwen35({ tie_word_embeddings: true, linear_num_value_heads: 2, full_attention_interval: 2 }),
  ],
  ['Qwen3.5 with vision and an MTP layer', withVision(qwen35({ mtp_num_hidden_layers: 1 }))],
  ['Qwen3.5-MoE', qwen35Moe()],
  [
    'Qwen3.5-MoE with vision, fused experts and an MTP layer',
    withVision(qwen35Moe({ mtp_num_hidden_layers: 1 })),
    FUSED,
  ],
];

async function restoredFolder(gguf) {
  const folder = scratchPath('restored');
  await convert(gguf, folder);
  return folder;
}

const folders = randomModels(CASES.map(([, config, options]) => ({ config, dtype: 'float32', save: options?.save })));
const models = [];
for (const [index, [name, , { tolerance = EXACT } = {}]] of CASES.entries()) {
  const folder = folders[index];
  const { file } = await toGguf(folder, { type: 'f32' });
  models.push({ name, tolerance, folder, file, restored: await restoredFolder(file) });
}
const PHI3_TOKENS = { '<unk>': false, '<s>': false, '</s>': true, '<|end|>': true };
const stripping = {
  folder: withTokens(toyModel('phi3', { settings: { vocab_size: 304, pad_token_id: null } }), PHI3_TOKENS),
  text: 'A<|end|>  b</s>\n c<s> d',
};
const strippingAgain = { ...stripping, folder: await restoredFolder((await toGguf(stripping.folder)).file) };
const compared = models.flatMap(({ folder, restored }) => [folder, restored]);
const jobs = [...compared.map((folder) => ({ folder, text: TEXT })), stripping, strippingAgain];
const answers = transformersLogits(jobs);
const answerFor = (folder) => answers[jobs.findIndex((job) => job.folder === folder)];

for (const { name, tolerance, folder, file, restored } of models) {
  test(name, (context) => assertSameLogits(context, file, TEXT, answerFor(folder), tolerance));
  test(`${name}, back in transformers`, () => {
    const [actual, expected] = [restored, folder].map(answerFor);
    assert.deepEqual(actual.ids, expected.ids);
    assert.ok(relativeError(actual.logits, expected.logits) < EXACT);
  });
}

test("Phi-3's name makes llama.cpp strip the space that transformers strips", async () => {
  async function idsWith(options) {
    const { file } = await toGguf(stripping.folder, options);
    const flags = ['-m', file, '-p', stripping.text, '--ids', '--log-disable'];
    return JSON.parse(run(llamaProgram('llama-tokenize'), flags));
  }
  assert.deepEqual(await idsWith({}), answerFor(stripping.folder).ids);
  assert.notDeepEqual(await idsWith({ name: 'Other' }), answerFor(stripping.folder).ids);
  assert.deepEqual(answerFor(strippingAgain.folder).ids, answerFor(stripping.folder).ids, 'back in transformers');
});
