// llama.cpp, given our metadata, must produce transformers' token ids; and the metadata must be its converter's.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { readGguf } from '../dist/containers/gguf/read.js';
import { arrayValue, metadataString, scalarValue } from '../dist/containers/gguf/values.js';
import { ggufHeader } from '../dist/containers/gguf/write.js';
import { openLocal } from '../dist/io/local.js';
import { gpt2 } from '../dist/models/gpt2.js';
import { readGgufTokenizer } from '../dist/tokenizers/index.js';
import { KNOWN_NAMES } from '../dist/tokenizers/pre-tokenizer.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { script } from './reference.js';
import { HUB_CACHE, LLAMA_SOURCE, llamaProgram, NEW_LLAMA_BIN, python, run } from './tools.js';

const PROSE = [
  "Hello world! I've been told he's there, 'RE you sure? We'LL see: it's camelCase, HTTPServer and naïve café.",
  'Привет, мир! Γειά σου. مرحبا بالعالم שלום 你好，世界。こんにちは、カタカナ 안녕하세요',
  '🚀 😶‍🌫️ 👩‍👩‍👧 🦙🦙 ✅ ©®™ — “quoted” … \ufeffmark',
  '3 33 333 3333 1234567 3.14159 1,000,000 0x1F 2024-01-31 abc123def',
  'def f(x):\n\tif x >= 10 and y != "a\\n":\r\n        return {\'k\': [1, 2]}  # see https://example.com/a/b?c=d\n\n\n}',
].join('\n');
const SPACES = `x${Array.from({ length: 36 }, (_, count) => ' '.repeat(count + 1)).join('word')}\n \n\t\t \n\u00a0\u3000end  `;
const MARKS = 'नमस्ते दुनिया สวัสดีครับ ភាសាខ្មែរ ½ x² ٣٤٥ a  12';

const ONLY_ADD_BOS = ['add_bos_token'];

/**
 * `differs` lists the keys, after "tokenizer.ggml.", in which we depart from the converter.
 * docs/reference/tokenizers.md says why.
 * `isNew` marks what b9222 does not have. `approximated` is cut from the texts: there llama.cpp's own rule departs.
 * The converter knows a byte-level tokenizer only with its whole vocabulary, so cases without the list skip it.
 */
const CASES = [
  // AutoTokenizer drops this one's split at digits.
  { kind: 'smollm2', pre: 'smollm', differs: [], declared: true },
  { kind: 'gpt2', pre: 'gpt-2', differs: ONLY_ADD_BOS },
  { kind: 'gpt2-vocab', pre: 'gpt-2', differs: ONLY_ADD_BOS },
  { kind: 'llama3', pre: 'llama-bpe', differs: [] },
  { kind: 'qwen2', pre: 'qwen2', differs: ONLY_ADD_BOS, warnings: ['tokenizer-normalizer', 'tokens-padded'] },
  { kind: 'deepseek-coder', pre: 'deepseek-coder', differs: [] },
  { kind: 'falcon', pre: 'falcon', differs: ONLY_ADD_BOS },
  { kind: 'qwen35-small', pre: 'qwen35' },
  { kind: 'tekken-small', pre: 'tekken' },
  { kind: 'smaug-small', pre: 'smaug-bpe' },
  { kind: 'dbrx-small', pre: 'dbrx' },
  { kind: 'gpt-4o-small', pre: 'gpt-4o' },
  { kind: 'seed-coder-small', pre: 'seed-coder' },
  { kind: 'deepseek-v3-small', pre: 'deepseek-v3' },
  { kind: 'tiny-aya-small', pre: 'tiny_aya', approximated: / {2}(?=12)/g },
  { kind: 'kimi-small', pre: 'kimi-k2' },
  { kind: 'laguna-small', pre: 'laguna', isNew: true, approximated: /\r/g },
  { kind: 'afmoe-small', pre: 'afmoe', approximated: / {2}(?=12)/g },
  { kind: 'tiktoken', pre: 'kimi-k2' },
  { kind: 'llama2', pre: 'default', differs: [] },
  // From tokenizer.model alone transformers ranks merges by id, not by score, and so departs from SentencePiece.
  {
    kind: 'llama2-model',
    pre: 'default',
    differs: ['bos_token_id', 'eos_token_id', 'unknown_token_id'],
    idsOf: 'llama2',
  },
  { kind: 'llama2-json', pre: 'default', differs: ['scores', 'token_type'] },
  { kind: 'phi3-style', pre: 'default', differs: [], warnings: ['tokens-padded'] },
  { kind: 'gemma3-style', pre: 'default', differs: [], warnings: ['token-dropped'] },
];

const root = scratchFolder();
const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(root, ...parts), 'utf8'));

function textsFor({ kind, approximated }) {
  const { bos_token: bos = '<|endoftext|>', eos_token: eos = bos } = readJson(kind, 'tokenizer_config.json');
  const texts = [PROSE, SPACES, MARKS, `${bos}user\nHi<think>well${eos}${eos}\nthen<|im_end|>`];
  return approximated ? texts.map((text) => text.replace(approximated, '')) : texts;
}

function askReferences() {
  python(script('tokenizer_folders.py'), LLAMA_SOURCE, HUB_CACHE, root, ...CASES.map(({ kind }) => kind));
  const jobs = CASES.map((each) => ({
    folder: path.join(root, each.kind),
    texts: textsFor(each),
    declared: each.declared,
    gguf: each.differs && path.join(root, `${each.kind}.gguf`),
  }));
  const jobsFile = scratchPath('jobs.json');
  fs.writeFileSync(jobsFile, JSON.stringify(jobs));
  return JSON.parse(python(script('tokenizer_reference.py'), LLAMA_SOURCE, jobsFile));
}

async function withFolder(location, use) {
  const { folder } = openLocal(location);
  try {
    return await use(folder);
  } finally {
    await folder.close();
  }
}

function convert(kind) {
  const config = readJson(kind, 'config.json');
  const ofFamily = config.model_type === 'gpt2' ? gpt2.tokenizer : { unusedTokens: ['<image_soft_token>'] };
  const request = { rows: config.vocab_size, config, ...ofFamily };
  return withFolder(path.join(root, kind), (folder) => readGgufTokenizer(folder, request));
}

function writeVocabulary(metadata) {
  const file = scratchPath('vocabulary.gguf');
  const withArchitecture = new Map([['general.architecture', scalarValue('string', 'llama')], ...metadata]);
  fs.writeFileSync(file, ggufHeader(withArchitecture, []).header);
  return file;
}

function tokenize(gguf, text, isNew) {
  const flags = ['-m', gguf, '--ids', '--stdin', '--no-escape', '--log-disable'];
  const program = isNew ? path.join(NEW_LLAMA_BIN, 'llama-tokenize') : llamaProgram('llama-tokenize');
  return JSON.parse(run(program, flags, { input: text }));
}

function differingKeys(ours, theirs) {
  const keys = new Set([...ours.keys(), ...theirs.keys()].filter((key) => key.startsWith('tokenizer.')));
  const isSame = (a, b) => a?.type === b?.type && Buffer.compare(a.bytes, b.bytes) === 0;
  const differing = [...keys].filter((key) => !isSame(ours.get(key), theirs.get(key)));
  return differing.map((key) => key.replace('tokenizer.ggml.', '')).sort();
}

const referenceIds = askReferences();

for (const each of CASES) {
  test(each.kind, async (context) => {
    const { metadata, warnings } = await convert(each.kind);
    assert.equal(metadataString(metadata, 'tokenizer.ggml.pre'), each.pre);
    assert.deepEqual(
      warnings.map(({ code }) => code),
      each.warnings ?? [],
    );
    await context.test("llama.cpp gives transformers' ids", () => {
      const gguf = writeVocabulary(metadata);
      const expected = referenceIds[CASES.findIndex(({ kind }) => kind === (each.idsOf ?? each.kind))];
      for (const [at, text] of textsFor(each).entries()) {
        assert.deepEqual(tokenize(gguf, text, each.isNew), expected[at], `on ${JSON.stringify(text.slice(0, 30))}`);
      }
    });
    if (!each.differs) return;
    await context.test("the metadata is the converter's", async () => {
      const theirs = await withFolder(root, async (folder) => readGguf(await folder.open(`${each.kind}.gguf`)));
      assert.deepEqual(differingKeys(metadata, theirs.metadata), each.differs);
    });
  });
}

test('llama.cpp loads every name that passes as known', () => {
  const metadata = new Map([
    ['tokenizer.ggml.model', scalarValue('string', 'gpt2')],
    ['tokenizer.ggml.tokens', arrayValue('string', [...'abcdefghijklĊ', 'ab'])],
    ['tokenizer.ggml.merges', arrayValue('string', ['a b'])],
  ]);
  const load = (name) =>
    tokenize(writeVocabulary(metadata.set('tokenizer.ggml.pre', scalarValue('string', name))), 'c', true);
  for (const name of KNOWN_NAMES) assert.equal(load(name).at(-1), 2, name);
  assert.throws(() => load('no-such-name'));
});
