import { test } from 'node:test';
import { fileWith } from '../test/support/gguf.js';
import { toGguf } from '../test/support/models.js';
import { toyQwen2 } from '../test/support/qwen2.js';
import { assertSameLogits, transformersLogits } from './reference.js';

test('llama.cpp runs a Qwen2 whose recipe also matches its biases and norms', async (t) => {
  const [folder, text] = [toyQwen2(), 'the quick brown fox'];
  const { file } = await toGguf(folder, { type: 'f32', recipe: fileWith('attn_v=f16\nblk\\.1=f16', 'recipe.txt') });
  assertSameLogits(t, file, text, transformersLogits([{ folder, text }])[0], 5e-3);
});
