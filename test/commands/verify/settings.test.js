import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { verify } from '../../../dist/index.js';
import { ggufWith, string, u32, u64 } from '../../support/gguf.js';
import { toyLlama } from '../../support/models.js';
import { assertSound, copyOf, found } from '../../support/verify.js';

const llama = toyLlama({ config: { num_hidden_layers: 1 } });
const config = JSON.parse(fs.readFileSync(path.join(llama, 'config.json')));

function verifyWith(files) {
  const folder = copyOf(llama);
  for (const [name, contents] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), typeof contents === 'string' ? contents : JSON.stringify(contents));
  }
  return verify(folder, { threads: 1 });
}

test('a token id without a row, and a template that does not parse, are faults in any file', async () => {
  const verification = await verifyWith({
    'config.json': { ...config, eos_token_id: 999_999 },
    'generation_config.json': { eos_token_id: [1, config.vocab_size] },
    'tokenizer_config.json': { chat_template: [{ name: 'rag', template: '{% if a %}' }] },
    'chat_template.jinja': '{% for',
    'additional_chat_templates/tools.jinja': '{% if a %}{% endfor %}',
  });
  assert.deepEqual(found(verification), [
    'bad-token-id config.json',
    'bad-token-id generation_config.json',
    'bad-chat-template tokenizer_config.json',
    'bad-chat-template chat_template.jinja',
    'bad-chat-template additional_chat_templates/tools.jinja',
  ]);
});

test('an id of -1 or null is none, and Jinja that only the parser lacks is no fault', async () => {
  const template = [
    '{% raw %}{{ {% endraw %}{%+ with a = (1e-3,) +%}{{ "\\d" }}{% endwith %}',
    '{% if a is sameas true or b is not divisibleby(3) or c in () %}{% endif %}',
  ];
  const files = {
    'generation_config.json': { pad_token_id: -1, bos_token_id: null, eos_token_id: config.vocab_size - 1 },
    'chat_template.jinja': template.join('\n'),
  };
  assertSound(await verifyWith(files), 'config', 'tokenizer');
});

test('modules.json needs its folders, but for a step without settings', async () => {
  const modules = ['Transformer', 'Pooling', 'Normalize'].map((kind, index) => ({
    path: index === 0 ? '' : `${index}_${kind}`,
    type: `sentence_transformers.models.${kind}`,
  }));
  assert.deepEqual(found(await verifyWith({ 'modules.json': modules })), ['missing-file 1_Pooling']);
  assertSound(await verifyWith({ 'modules.json': modules, '1_Pooling/config.json': {} }), 'config');
});

test("a GGUF's token ids, templates and norm types are checked", async () => {
  const entries = [
    Buffer.concat([string('tokenizer.ggml.tokens'), u32(9), u32(8), u64(1), string('a')]),
    Buffer.concat([string('tokenizer.ggml.eos_token_id'), u32(4), u32(999_999)]),
    Buffer.concat([string('tokenizer.chat_template'), u32(8), string('{% for')]),
  ];
  const norm = { name: 'output_norm.weight', shape: [16], type: 1, data: Buffer.alloc(32) };
  assert.deepEqual(found(await verify(ggufWith({ entries, tensors: [norm] }))), [
    'needs-f32 output_norm.weight',
    'bad-token-id',
    'bad-chat-template',
  ]);
});
