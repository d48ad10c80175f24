// An adapter by itself must be what convert_lora_to_gguf.py writes, and llama.cpp with it must predict as PEFT does.
import assert from 'node:assert/strict';
import path from 'node:path';
import { test } from 'node:test';
import { refuses } from '../test/support/command.js';
import { peftAdapter, peftPair } from '../test/support/lora.js';
import { toGguf } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { askJudges, plannedModel } from './families.js';
import { gpt2 } from './models.js';
import { assertSamePrediction, describeGgufs, llamaLogits, randomModels, relativeError } from './reference.js';
import { newLlama } from './tools.js';

const text = 'Seven barges drifted past';
const LORA = { r: 4, lora_alpha: 10 };
const FUSED = { target_parameters: ['experts.gate_up_proj', 'experts.down_proj'] };
const PATTERNS = {
  use_rslora: true,
  rank_pattern: { q_proj: 7, 'layers.1.mlp.up_proj': 2 },
  alpha_pattern: { o_proj: 3 },
};
const OWN_CARD = '---\nbase_model: acme/Tiny-7B-Instruct\nlicense: mit\ntags: [lora]\n---\n';

/**
 * By default every linear layer but the head is adapted. `types` are those in which the converter is asked too. It fails
 * or goes wrong on the other cases.
 */
const CASES = [
  { name: 'Llama', family: 'llama', lora: { r: 32 }, types: ['f32', 'f16', 'bf16', 'q8_0'] },
  {
    name: 'embedding and head',
    family: 'llama',
    lora: { target_modules: ['embed_tokens', 'lm_head'] },
    types: ['q8_0'],
  },
  { name: 'rsLoRA with patterns', family: 'llama', lora: PATTERNS },
  { name: 'Phi-3', family: 'phi3', types: ['f32'] },
  { name: 'Qwen3-VL', family: 'qwen3_vl', types: ['f32'] },
  { name: 'LFM2', family: 'lfm2', types: ['f32'] },
  { name: 'Falcon-H1', family: 'falcon_h1', skipped: 'out_proj' },
  { name: 'Qwen3.5', family: 'qwen3_5_text' },
  { name: 'Qwen3-Next', family: 'qwen3_next' },
  { name: "gpt-oss's experts", family: 'gpt_oss_truncated', lora: FUSED },
  { name: 'DeepSeek V3', family: 'deepseek_v3', skipped: '_[ab]_proj' },
  { name: 'GPT-2', folder: randomModels([{ config: gpt2({ n_embd: 128 }), dtype: 'float32' }])[0] },
];

function planned({ family, folder: given, lora, skipped, types = [], ...rest }) {
  const { folder = given, build } = family ? plannedModel(family) : {};
  const adapter = path.join(scratchFolder(), 'Tiny-7B-chat-LoRA-v2');
  const theirs = types.map((type) => ({ type, output: scratchPath('theirs.gguf') }));
  const jobs = [
    { task: 'adapt', folder, adapter, text, lora: { ...LORA, ...lora }, skipped, card: OWN_CARD },
    ...theirs.map(({ type, output }) => ({ task: 'convert_adapter', folder, adapter, output, outtype: type })),
  ];
  return { ...rest, folder, adapter, theirs, jobs, prelude: build ? [build] : [] };
}

/** transformers 5 fuses experts as it loads them, so PEFT no longer makes such an adapter. */
function singleExperts() {
  const { folder, build } = plannedModel('mixtral');
  const modules = [0, 1, 2, 3].map((expert) => `model.layers.0.block_sparse_moe.experts.${expert}`);
  const adapter = peftAdapter(
    modules.flatMap((module) => [
      ...peftPair(`${module}.w1`, 96, 64),
      ...peftPair(`${module}.w2`, 64, 96),
      ...peftPair(`${module}.w3`, 96, 64),
    ]),
  );
  const theirs = [{ type: 'f32', output: scratchPath('theirs.gguf') }];
  const jobs = [{ task: 'convert_adapter', folder, adapter, output: theirs[0].output }];
  return { name: "Mixtral's single experts", folder, adapter, theirs, jobs, prelude: [build] };
}

const cases = [...CASES.map(planned), singleExperts()];
const patterned = cases.findIndex(({ name }) => name === 'rsLoRA with patterns');
const fusedBase = scratchPath('fused.gguf');
const unapplied = planned({ family: 'deepseek_v3', lora: { target_modules: ['q_a_proj'] }, types: ['f32'] });
const answers = askJudges([
  ...[...cases, unapplied].map(({ prelude, jobs }) => [...prelude, ...jobs]),
  [{ task: 'convert', name: 'llama', folder: cases[patterned].folder, output: fusedBase, more: ['--fuse-qkv'] }],
]);
const logitsWith = (model, lora) => llamaLogits(model, text, newLlama, '--lora', lora);

for (const [index, { name, folder, adapter, theirs, jobs, prelude }] of cases.entries()) {
  const results = () => answers[index].map((answer) => answer()).slice(prelude.length);

  if (theirs.length > 0) {
    test(`${name}: the converter's tensors and metadata`, async () => {
      results();
      const files = [];
      for (const { type, output } of theirs) files.push((await toGguf(adapter, { base: folder, type })).file, output);
      const described = describeGgufs(files);
      for (const place of theirs.keys()) assert.deepEqual(described[2 * place], described[2 * place + 1]);
    });
  }
  if (jobs[0].task !== 'adapt') continue;

  test(`${name}: llama.cpp gives PEFT's logits`, async (context) => {
    const [expected] = results();
    assert.ok(relativeError(expected.plain, expected.logits) > 0.05, 'the adapter matters');
    const model = (await toGguf(folder, { type: 'f32' })).file;
    // GELU comes from a table of F16.
    const tolerance = name === 'GPT-2' ? 2e-3 : 1e-4;
    assertSamePrediction(context, logitsWith(model, (await toGguf(adapter)).file), expected, tolerance);
  });
}

test('on a GGUF that holds Q, K and V as one tensor, their products are joined', async (context) => {
  answers.at(-1)[0]();
  const { file, files } = await toGguf(cases[patterned].adapter, { base: fusedBase });
  assert.deepEqual(files[0].tensors.find(({ name }) => name === 'blk.0.attn_qkv.weight.lora_a').shape, [15, 64]);
  assertSamePrediction(context, logitsWith(fusedBase, file), answers[patterned][1](), 1e-4);
});

test('a product that llama.cpp would pass over is refused', async () => {
  const { folder, adapter, theirs } = unapplied;
  const [, expected] = answers.at(-2).map((answer) => answer());
  assert.ok(relativeError(expected.plain, expected.logits) > 0.01, 'the adapter matters');
  const model = (await toGguf(folder, { type: 'f32' })).file;
  assert.deepEqual(logitsWith(model, theirs[0].output), llamaLogits(model, text, newLlama));
  await refuses(toGguf(adapter, { base: folder }), 'unsupported', /q_a_proj, which llama\.cpp cannot adapt/);
});
