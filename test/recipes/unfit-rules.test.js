import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert, quantize } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { fileWith } from '../support/gguf.js';
import { floatTensor, safetensorsWith, toGguf } from '../support/models.js';
import { toyQwen2 } from '../support/qwen2.js';
import { scratchPath } from '../support/scratch.js';

const qwen2 = toyQwen2();
const { file: gguf } = await toGguf(qwen2);
const rules = (text) => fileWith(text, 'rules.txt');

async function plan(text, { source = qwen2, name = 'out.gguf', ...options } = {}) {
  const result = await convert(source, scratchPath(name), { recipe: rules(text), dryRun: true, ...options });
  const tensors = result.files.flatMap((file) => file.tensors);
  return { ...result, typeOf: (wanted) => tensors.find((tensor) => tensor.name === wanted).dtype };
}

test('a rule passes over the biases and norms that llama.cpp needs as F32', async () => {
  for (const source of [qwen2, gguf]) {
    const { typeOf, warnings } = await plan('attn_v=f16\nblk\\.0=q4_0', { source, type: 'q8_0' });
    const names = ['attn_v.weight', 'attn_v.bias', 'attn_q.weight', 'attn_q.bias', 'attn_norm.weight'];
    assert.deepEqual(
      names.map((name) => typeOf(`blk.0.${name}`)),
      ['F16', 'F32', 'Q4_0', 'F32', 'F32'],
    );
    assert.deepEqual(warnings, []);
  }
});

test('it is refused only if it matches nothing else', async () => {
  await refuses(plan('bias=f16'), 'bad-recipe', /line 1 \(bias=f16\).*needs that tensor as F32/);
  assert.deepEqual(warningCodes(await plan('attn_v\\.weight=q8_0\nattn_v=f16')), ['shadowed-rule']);
});

test('the same holds for MLX, bitsandbytes and integer buffers', async () => {
  for (const type of ['mlx-4bit', 'bnb-nf4']) {
    const { typeOf } = await plan(`v_proj=${type}`, { name: 'out' });
    assert.equal(typeOf('model.layers.0.self_attn.v_proj.bias'), 'BF16');
    await refuses(plan(`bias=${type}`, { name: 'out' }), 'bad-recipe');
  }
  const mask = { name: 'attn.mask', dtype: 'U8', shape: [2], data: Uint8Array.of(0, 1) };
  const bag = { source: safetensorsWith([mask, floatTensor('attn.weight', [2], [1, 2])]), name: 'out.safetensors' };
  assert.deepEqual(['attn.mask', 'attn.weight'].map((await plan('attn=f16', bag)).typeOf), ['U8', 'F16']);
  await refuses(plan('mask=f16', bag), 'bad-recipe', /attn\.mask, which is U8/);
});

test("ik_llama.cpp's types are named as the fork's", async () => {
  const fork = /fork ik_llama\.cpp/;
  for (const type of ['iq4_ks', 'IQ5_K', 'q6_0', 'iq2_kt', 'q8_0_r8', 'q8_KV'])
    await refuses(plan(`attn_v=${type}`), 'bad-recipe', fork);
  await refuses(toGguf(qwen2, { type: 'iq3_kl' }), 'usage', fork);
  await refuses(
    quantize(gguf, scratchPath('out.gguf'), { type: 'Q8_0', outputTensorType: 'iq6_k' }),
    'bad-recipe',
    fork,
  );
  await refuses(plan('attn_v=q4_kk'), 'bad-recipe', /Did you mean q4_k\?/);
});

test('a file of types with no rules warns, as does an override of the wrong kind', async () => {
  const options = { type: 'q8_0', dryRun: true };
  assert.deepEqual(warningCodes(await toGguf(gguf, { ...options, tensorTypeFile: rules('') })), ['empty-rules']);
  const quantized = await quantize(gguf, scratchPath('out.gguf'), {
    ...options,
    tensorTypes: ['attn_v\\.weight=f16', { file: rules('\ufeff\r\n') }],
    overrideKv: ['qwen2.rope.freq_base=int:1000000', 'general.sampling.top_k=int:40'],
  });
  assert.deepEqual(warningCodes(quantized).sort(), ['empty-rules', 'key-type']);
});
