// Inputs that longer runs of the properties found, or that are of their kind.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from '../../dist/index.js';
import { toyLlama } from '../support/models.js';
import { assertHoldsCase, publishedFolder } from '../support/quantized-sources.js';
import { byteLevel, convert } from '../vectors/tokenizers/cases.js';

/** It throws where it is made into text. */
const UNPRINTABLE = { toString: 1 };

test('an object in place of vocab_size is named', async () => {
  const { warnings } = await inspect(toyLlama({ config: { hidden_size: 64 }, written: { vocab_size: UNPRINTABLE } }));
  assert.match(warnings[0].message, /has vocab_size \{"toString":1\}/);
});

test('an object in place of model_type does not choose a tokenizer class', async () => {
  const { files } = byteLevel();
  const { model } = files['tokenizer.json'];
  const merges = model.merges.map((merge) => [merge].flat().join(' ')).join('\n');
  const old = { 'vocab.json': model.vocab, 'merges.txt': merges, 'config.json': { model_type: UNPRINTABLE } };
  await assert.rejects(convert(old), { code: 'unknown-pre-tokenizer' });
});

test("an object in place of GPTQ's quantizer is not GPTQModel", async () => {
  const folder = await publishedFolder('gptq 4', { meta: { quantizer: UNPRINTABLE } });
  await assertHoldsCase(folder, 'gptq 4');
});
