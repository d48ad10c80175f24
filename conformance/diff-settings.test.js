// No alarm on settings that transformers respells as it saves, and none on the templates that llama.cpp ships.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { diff, verify } from '../dist/index.js';
import { toyGpt2, toyLlama } from '../test/support/models.js';
import { copyOf } from '../test/support/verify.js';
import { toyModel } from '../test/vectors/architectures/cases.js';
import { FAMILIES } from '../test/vectors/architectures/families.js';
import { sentencePiece, writeFolder } from '../test/vectors/tokenizers/cases.js';
import { GPT2, SMOL } from './models.js';
import { script } from './reference.js';
import { HUB_CACHE, LLAMA_SOURCE, python } from './tools.js';

/** A published model's own files, around a few weights. */
function withSideFilesOf(published, folder) {
  for (const name of fs.readdirSync(published).filter((each) => /\.(json|txt|model)$/.test(each))) {
    fs.copyFileSync(path.join(published, name), path.join(folder, name));
  }
  return folder;
}

/** In the spelling of Llama 2 and Mistral, whose decoder also strips the space that the normalizer adds. */
function sentencePieceLlama() {
  const { files, json } = sentencePiece();
  json.decoder.decoders.push({ type: 'Strip', content: ' ', start: 1, stop: 0 });
  const tokenizer = writeFolder({ ...files, 'config.json': undefined });
  return withSideFilesOf(tokenizer.path, toyLlama({ config: { vocab_size: 320 } }));
}

const [smol, gpt2] = JSON.parse(python(script('download.py'), HUB_CACHE, SMOL, GPT2));
const models = Object.entries({
  ...Object.fromEntries(Object.keys(FAMILIES).map((family) => [family, toyModel(family)])),
  SentencePiece: sentencePieceLlama(),
  SmolLM2: withSideFilesOf(smol, toyLlama({ config: { vocab_size: 49_152, hidden_size: 64 } })),
  'GPT-2': withSideFilesOf(gpt2, toyGpt2({ config: { vocab_size: 50_257, n_embd: 64 } })),
}).map(([name, folder]) => ({ name, folder, saved: copyOf(folder) }));
python(script('save_again.py'), ...models.flatMap(({ folder, saved }) => [folder, saved]));

/** Transformers builds these tokenizers with its class's own steps, and so saves others than it read. */
const REALLY_CHANGED = { qwen2: ['tokenizer.ggml.pre', 'normalizer'], SmolLM2: ['tokenizer.ggml.pre'] };

for (const { name, folder, saved } of models) {
  test(`${name} has the same settings as transformers saves them`, async () => {
    const { config, tokenizer } = await diff(folder, saved);
    const keys = [...config, ...tokenizer].filter(({ matters }) => matters).map(({ key }) => key);
    assert.deepEqual(keys, REALLY_CHANGED[name] ?? []);
  });
}

test("llama.cpp's chat templates all pass, and none does once it is cut short", async () => {
  const shipped = path.join(LLAMA_SOURCE, 'models', 'templates');
  const names = fs.readdirSync(shipped).filter((name) => name.endsWith('.jinja'));
  const folder = toyLlama();
  const copies = path.join(folder, 'additional_chat_templates');
  fs.cpSync(shipped, copies, { recursive: true });
  assert.deepEqual((await verify(folder)).findings, []);
  for (const name of names) fs.appendFileSync(path.join(copies, name), '{% if');
  assert.ok(names.length > 40);
  assert.equal((await verify(folder)).findings.length, names.length);
});
