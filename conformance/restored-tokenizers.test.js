// The tokenizers that we rebuild from llama.cpp's real vocabularies must give the ids that its own tests expect.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { readGguf } from '../dist/containers/gguf/read.js';
import { openLocal } from '../dist/io/local.js';
import { tokenizerFromGguf } from '../dist/tokenizers/index.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { script } from './reference.js';
import { LLAMA_SOURCE, llamaProgram, python, run } from './tools.js';

const NAMES = `command-r deepseek-coder deepseek-llm falcon gemma-4 gpt-2 llama-bpe llama-spm mpt phi-3 qwen2 qwen35 refact starcoder`;
const SEPARATOR = '\n__ggml_vocab_test__\n';

const vocabularyFile = (name) => path.join(LLAMA_SOURCE, 'models', `ggml-vocab-${name}.gguf`);

async function restore(name) {
  const { folder, file } = openLocal(vocabularyFile(name));
  try {
    const { metadata } = await readGguf(await folder.open(file));
    return await tokenizerFromGguf(metadata, Number.POSITIVE_INFINITY);
  } finally {
    await folder.close();
  }
}

/** A text with the first and last few added tokens, between words and spaces. */
function textWithMarkers(folder) {
  const added = JSON.parse(fs.readFileSync(path.join(folder, 'tokenizer.json'), 'utf8')).added_tokens;
  return [...added.slice(0, 4), ...added.slice(-12)].map(({ content }) => `a${content}b${content} c`).join('');
}

const cases = [];
for (const name of NAMES.split(' ')) {
  const { files, warnings } = await restore(name);
  const folder = scratchFolder();
  for (const [file, bytes] of files) fs.writeFileSync(path.join(folder, file), bytes);
  const read = (suffix) => fs.readFileSync(`${vocabularyFile(name)}.${suffix}`, 'utf8');
  // Gemma 4's file has no separator after its last text.
  const texts = read('inp')
    .replace(new RegExp(`${SEPARATOR}$`), '')
    .split(SEPARATOR);
  const expected = read('out').split('\n').slice(0, -1);
  cases.push({
    name,
    folder,
    warnings,
    texts,
    expected: expected.map((line) => line.match(/\d+/g)?.map(Number) ?? []),
  });
}
const jobsFile = scratchPath('jobs.json');
fs.writeFileSync(
  jobsFile,
  JSON.stringify(cases.map(({ folder, texts }) => ({ folder, texts: [...texts, textWithMarkers(folder)] }))),
);
const answers = JSON.parse(python(script('encode.py'), jobsFile));

for (const [index, { name, folder, warnings, texts, expected }] of cases.entries()) {
  const { bare, ids, decoded } = answers[index];
  describe(name, () => {
    test('is rebuilt without a warning', () => assert.deepEqual(warnings, []));
    test("gives the ids in llama.cpp's tests", () => assert.deepEqual(bare.slice(0, -1), expected));
    test('decodes them to the texts', () => assert.deepEqual(decoded.slice(0, -1), texts));
    test('adds and matches special tokens as llama.cpp does', () => {
      const flags = ['-m', vocabularyFile(name), '--ids', '--stdin', '--no-escape', '--log-disable'];
      assert.deepEqual(
        ids.at(-1),
        JSON.parse(run(llamaProgram('llama-tokenize'), flags, { input: textWithMarkers(folder) })),
      );
    });
  });
}

test('gpt-neox is left out with a warning', async () => {
  const { files, warnings } = await restore('gpt-neox');
  assert.deepEqual([files.size, ...warnings.map(({ code }) => code)], [0, 'no-tokenizer']);
});
