import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { convert } from '../../dist/index.js';
import { assertNothingWritten, refuses } from '../support/command.js';
import { mlxAdapter, peftAdapter, peftPair, steps } from '../support/lora.js';
import { toFolder } from '../support/mlx.js';
import { floatTensor, readTensors, safetensorsWith, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const Q = 'model.layers.0.self_attn.q_proj';
const base = toyLlama({ config: { hidden_size: 64, intermediate_size: 64, num_hidden_layers: 1 } });
const pair = peftPair(Q, 64, 64);
const mlxPair = [steps(`${Q}.lora_a`, [64, 4]), steps(`${Q}.lora_b`, [4, 64])];

async function refusesOn(source, lora, code, ...patterns) {
  const destination = scratchPath('out');
  await refuses(convert(source, destination, { lora, threads: 1 }), code, ...patterns);
  assertNothingWritten(destination);
}

test('other kinds of adapter are refused by name', async () => {
  const kinds = [
    [{ peft_type: 'LOHA' }, /LoHa/],
    [{ peft_type: 'LOKR' }, /LoKr/],
    [{ peft_type: 'IA3' }, /IA3/],
    [{ peft_type: 'ADALORA' }, /AdaLoRA/],
    [{ peft_type: 'PROMPT_TUNING' }, /prompt tuning/],
    [{ alora_invocation_tokens: [1] }, /aLoRA/],
    [{ layer_replication: [[0, 1]] }, /layer replication/],
    [{ init_lora_weights: 'pissa_niter_4' }, /residual base/, /pissa/],
    [{ init_lora_weights: 'OLoRA' }, /residual base/],
    [{ kasa_config: { beta: 1 } }, /kasa_config/],
    [{ use_something_new: true }, /use_something_new/],
  ];
  for (const [config, ...patterns] of kinds)
    await refusesOn(base, peftAdapter(pair, config), 'unsupported', ...patterns);
  await refusesOn(base, peftAdapter([{ ...pair[0], shape: [4, 16, 4] }, pair[1]]), 'unsupported', /convolution/);
  await refusesOn(base, mlxAdapter(mlxPair, { fine_tune_type: 'dora' }), 'unsupported', /DoRA/);
  await refusesOn(base, (await toGguf(base)).file, 'unsupported', /GGUF adapter/);
});

test('switches that are off do not count', async () => {
  const off = {
    use_dora: false,
    loftq_config: {},
    target_parameters: [],
    arrow_config: null,
    init_lora_weights: 'eva',
  };
  const { files } = await toFolder(base, { lora: peftAdapter(pair, off), dryRun: true });
  assert.equal(files[0].tensors.filter(({ from }) => from.length === 3).length, 1);
});

test('a tensor that has no place, or does not fit it, is named', async () => {
  const faults = [
    [peftPair('model.layers.7.mlp.up_proj', 64, 64), /layers\.7\.mlp\.up_proj\.weight, which .* does not have/],
    [[...pair, steps('base_model.model.score.weight', [2, 64])], /score\.weight/],
    [peftPair(Q, 64, 32), /shape \[64, 32\], but .*q_proj\.weight has \[64, 64\]/],
    [peftPair('model.layers.0.self_attn.k_proj', 64, 32), /shape \[64, 32\], but .* has \[32, 64\]/],
    [peftPair('model.norm', 64, 1), /has \[64\]/],
    [peftPair(Q, 64, 64, 2), /shape \[2, 64\], but rank 4/],
    [[pair[0]], /no .*lora_B\.weight beside it/],
    [[pair[1]], /no .*lora_A\.weight beside it/],
    [[{ ...pair[0], dtype: 'I32' }, pair[1]], /is I32/],
    [[steps(pair[0].name, [0]), pair[1]], /no values in 1 tensor .*lora_A.*zero_to_fp32\.py/],
    [[...pair, ...peftPair(Q.replace('model.', ''), 64, 64)], /as another does/],
    [[steps(`${Q}.base_layer.weight`, [65, 64])], /shape \[65, 64\]/],
    [[{ ...steps('model.norm.weight', [64]), dtype: 'I32' }], /is I32/],
    [[steps('model.embed_tokens.weight', [304, 64])], /resizes the vocabulary to 304, but lm_head\.weight has 300/],
    [[], /no tensors/],
  ];
  for (const [tensors, pattern] of faults) await refusesOn(base, peftAdapter(tensors), 'bad-adapter', pattern);
  await refusesOn(base, mlxAdapter([mlxPair[1]]), 'bad-adapter', /lora_a beside it/);
  await refusesOn(base, mlxAdapter(pair), 'bad-adapter', /does not have/);
  const twins = safetensorsWith(['model.x.weight', 'transformer.x.weight'].map((name) => steps(name, [8, 8])));
  await refusesOn(twins, peftAdapter(peftPair('x', 8, 8)), 'bad-adapter', /could be for model\.x\.weight and/);
});

test('a missing or damaged config is explained', async () => {
  await refusesOn(base, scratchFolder(), 'not-found', /adapter_config\.json/);
  await refusesOn(base, peftAdapter(pair, { peft_type: undefined }), 'bad-adapter', /neither/);
  await refusesOn(base, peftAdapter(pair, { r: 0 }), 'bad-config', /r = 0/);
  await refusesOn(base, peftAdapter(pair, { lora_alpha: '8' }), 'bad-config', /lora_alpha/);
  await refusesOn(base, peftAdapter(pair, { rank_pattern: [] }), 'bad-config', /rank_pattern/);
  await refusesOn(base, peftAdapter(pair, { rank_pattern: { '(?!k)q_proj': 4 } }), 'bad-adapter', /lookaround/);
  await refusesOn(base, peftAdapter(pair, { r: 10_000 }), 'limit-exceeded', /rank 10000/);
  const patterns = Object.fromEntries(Array.from({ length: 1001 }, (_, index) => [`a${index}+`, 2]));
  await refusesOn(base, peftAdapter(pair, { rank_pattern: patterns }), 'limit-exceeded', /1001 regular expressions/);
  await refusesOn(base, mlxAdapter(mlxPair, { lora_parameters: { rank: 4 } }), 'bad-config', /no scale/);
  const cut = peftAdapter(pair);
  fs.truncateSync(path.join(cut, 'adapter_model.safetensors'), 1000);
  await refusesOn(base, cut, 'truncated', /adapter_model\.safetensors/);
  fs.rmSync(path.join(cut, 'adapter_model.safetensors'));
  await refusesOn(base, cut, 'not-found', /adapter_model\.safetensors or adapter_model\.bin/);
});

test('what another dialect cannot take is refused', async () => {
  const bag = safetensorsWith([steps(`${Q}.weight`, [64, 64])]);
  await refusesOn(bag, mlxAdapter(mlxPair), 'unsupported', /no tensor map/);
  const resizing = peftAdapter(['model.embed_tokens.weight', 'lm_head.weight'].map((name) => steps(name, [304, 64])));
  await refusesOn((await toGguf(base)).file, resizing, 'unsupported', /resizes the vocabulary/);

  const qwen = toyModel('qwen35');
  const [name, { shape }] = Object.entries(await readTensors(qwen)).find(([each]) => /0\.input_layernorm/.test(each));
  const shifted = (await toFolder(qwen, { to: 'mlx' })).folder;
  await refusesOn(shifted, peftAdapter([steps(name, shape)]), 'unsupported', /shifted/);
  const unknown = toyLlama({ config: { model_type: 'x', architectures: ['XForMaskedLM'], tie_word_embeddings: true } });
  const copy = peftAdapter([steps('model.embed_tokens.weight', [300, 256])], { modules_to_save: ['embed_tokens'] });
  await refusesOn(unknown, copy, 'unsupported', /ties to other weights/);
  const integers = safetensorsWith([{ ...steps(`${Q}.weight`, [64, 64]), dtype: 'I32' }]);
  await refusesOn(integers, peftAdapter(pair), 'unsupported', /is I32/);
});

test('an adapter whose training diverged is refused, though nothing is cast', async () => {
  const diverged = floatTensor(pair[1].name, [64, 4], new Array(256).fill(Number.NaN));
  await refusesOn(base, peftAdapter([pair[0], diverged]), 'non-finite', /merged with .*lora_B/);
});

test("the adapter's files are never the destination", async () => {
  const lora = peftAdapter(pair);
  for (const destination of [lora, path.join(lora, 'adapter_model.safetensors')]) {
    await refuses(convert(base, destination, { lora, force: true }), 'destination-is-source');
  }
  const config = path.join(lora, 'adapter_config.json');
  await refuses(convert(base, config, { lora, force: true, to: 'gguf' }), 'destination-is-source');
});
