// The published tokenizers of encoders must give transformers' ids in llama.cpp v0.9.0, and again in transformers once
// they have come back from a GGUF, whether we or llama.cpp's converter wrote it.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { readGguf } from '../dist/containers/gguf/read.js';
import { plainValue, scalarValue } from '../dist/containers/gguf/values.js';
import { ggufHeader } from '../dist/containers/gguf/write.js';
import { openLocal } from '../dist/io/local.js';
import { readGgufTokenizer, tokenizerFromGguf } from '../dist/tokenizers/index.js';
import { nameThatStrips } from '../dist/tokenizers/stripping.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { MINILM, MODERNBERT, XLM_ROBERTA } from './models.js';
import { script } from './reference.js';
import { HUB_CACHE, NEW_LLAMA_BIN, newPython, run } from './tools.js';

const BERT_CASED = 'google-bert/bert-base-cased@cd5ef92a9fb2f889e972770a36d4ed042daf221e';
const MULTILINGUAL_BERT = 'google-bert/bert-base-multilingual-cased@3f076fdb1ab68d5b2880cb87a0886f315b8146f8';
const ROBERTA = 'FacebookAI/roberta-base@e2da8e2f811d1448a5b465c236feacd80ffbac7b';
const MPNET = 'sentence-transformers/all-mpnet-base-v2@e8c3b32edf5434bc2275fc9bab85f82640a19130';
const E5 = 'intfloat/e5-small-v2@ffb93f3bd4047442299a41ebb6fa998a38507c52';
const PARAPHRASE =
  'sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2@e8f8c211226b894fcb81acc59f3b34ba3efd5f42';
const T5 = 'google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4';

const PROSE = [
  "Hello World! He's naïve: CAFÉ Ångström, Über Straße, señor, Việt Nam, łódź, ﬁne ½ x² Ａｂｃ.",
  'Привет, мир! Ёжик и йод. Їжак. Γειά σου. مرحبا بالعالم שלום',
  '你好，世界。北京大学 こんにちは、カタカナ がぎぐ 東京タワー',
  '🚀 ✅ ©®™ — “quoted” … 3.14159 1,000 $5 a+b=c ## x##y https://example.com/a?b=c unaffable',
  `  runs of   spaces,\ttabs\r\n\nand\u00a0others\u3000${' '.repeat(30)}end  `,
].join('\n');
/** llama.cpp strips the vowels of these scripts along with accents. */
const VOWELS = '안녕하세요 नमस्ते दुनिया';
/** llama.cpp applies no NFC before BPE. */
const DECOMPOSED = 'cafe\u0301 и\u0306';
/** llama.cpp lowercases a letter to one letter, which shows if the dot above is not stripped anyway. */
const DOTTED = 'İstanbul';
const PAIR = ['Which café?', 'Привет, 世界.'];

const NO_JSON = ['tokenizer.json'];

/**
 * `beyond` is a text on which llama.cpp itself departs from transformers. `converts` has llama.cpp's converter write the
 * vocabulary too. `traits` are what the model's family would say.
 */
const CASES = [
  { name: 'all-MiniLM-L6-v2', model: MINILM, beyond: VOWELS, converts: true },
  { name: 'xlm-roberta-base', model: XLM_ROBERTA, converts: true },
  {
    name: 'ModernBERT-base',
    model: MODERNBERT,
    beyond: DECOMPOSED,
    converts: true,
    warnings: ['tokenizer-normalizer'],
  },
  { name: 'bert-base-cased', model: BERT_CASED },
  { name: 'bert-base-multilingual-cased', model: MULTILINGUAL_BERT },
  { name: 'roberta-base', model: ROBERTA },
  { name: 'all-mpnet-base-v2', model: MPNET, beyond: VOWELS },
  { name: 'e5-small-v2', model: E5, beyond: VOWELS },
  { name: 'paraphrase-multilingual-MiniLM-L12-v2', model: PARAPHRASE, warnings: ['tokens-padded'] },
  { name: 'vocab.txt alone', model: MULTILINGUAL_BERT, without: NO_JSON },
  { name: 'uncased with accents', model: MINILM, without: NO_JSON, settings: { strip_accents: false }, beyond: DOTTED },
  {
    name: 'cased without accents',
    model: BERT_CASED,
    settings: { strip_accents: true },
    beyond: VOWELS,
    warnings: ['tokenizer-conflict'],
  },
  { name: 'sentencepiece.bpe.model alone', model: XLM_ROBERTA, without: NO_JSON },
  { name: 'vocab.json and merges.txt', model: ROBERTA, without: NO_JSON, traits: { className: 'RobertaTokenizer' } },
  { name: 'spiece.model alone', model: T5, without: NO_JSON, warnings: ['tokens-padded'] },
];

const TEXTS = [PROSE, VOWELS, DECOMPOSED, DOTTED, 'A [MASK] or <mask>, then[SEP]and</s> so on.'];

function askTransformers(jobs) {
  const file = scratchPath('jobs.json');
  fs.writeFileSync(file, JSON.stringify(jobs.map((job) => ({ ...job, texts: TEXTS, pair: PAIR }))));
  return JSON.parse(newPython(script('encoder_tokenizers.py'), HUB_CACHE, file));
}

async function opened(location, use) {
  const { folder, file } = openLocal(location);
  try {
    return await use(folder, file);
  } finally {
    await folder.close();
  }
}

async function toGguf({ folder: location, traits }) {
  const config = JSON.parse(fs.readFileSync(path.join(location, 'config.json'), 'utf8'));
  const request = { rows: config.vocab_size, config, ...traits };
  const tokenizer = await opened(location, (folder) => readGgufTokenizer(folder, request));
  const metadata = new Map([
    ['general.architecture', scalarValue('string', 'llama')],
    ['general.name', scalarValue('string', nameThatStrips('A model', tokenizer))],
    ...tokenizer.metadata,
  ]);
  const file = scratchPath('vocabulary.gguf');
  fs.writeFileSync(file, ggufHeader(metadata, []).header);
  return { file, metadata, codes: tokenizer.warnings.map(({ code }) => code) };
}

async function toFolder(metadata) {
  const { files, warnings } = await tokenizerFromGguf(metadata, Number.POSITIVE_INFINITY);
  const folder = scratchFolder();
  for (const [name, bytes] of files) fs.writeFileSync(path.join(folder, name), bytes);
  return { folder, warnings };
}

const keyOf = (metadata, name) => plainValue(metadata.get(`tokenizer.ggml.${name}`));

function tokenize({ file, metadata }, text) {
  const flags = ['-m', file, '--ids', '--stdin', '--no-escape', '--log-disable'];
  const ids = JSON.parse(run(path.join(NEW_LLAMA_BIN, 'llama-tokenize'), flags, { input: text }));
  // Unlike llama.cpp's other programs, this one adds an EOS only if it adds a BOS too.
  const lacksEos = keyOf(metadata, 'add_eos_token') && !keyOf(metadata, 'add_bos_token');
  return lacksEos ? [...ids, keyOf(metadata, 'eos_token_id')] : ids;
}

/** A pair as llama-embedding spells it for a reranker. llama-server joins the same tokens. */
function pairText(metadata) {
  const get = (name) => keyOf(metadata, name);
  const textIf = (flag, role) => (get(flag) ? get('tokens')[get(`${role}_token_id`)] : '');
  return PAIR.join(textIf('add_eos_token', 'eos') + textIf('add_sep_token', 'seperator'));
}

const root = scratchFolder();
const jobs = CASES.map((each, index) => ({
  ...each,
  folder: path.join(root, `${index}`),
  gguf: each.converts && path.join(root, `${index}.gguf`),
}));
const expected = askTransformers(jobs);

const restored = [];
for (const job of jobs) {
  job.ours = await toGguf(job);
  job.back = restored.push(await toFolder(job.ours.metadata)) - 1;
  if (!job.gguf) continue;
  const { metadata } = await opened(job.gguf, async (folder, file) => readGguf(await folder.open(file)));
  job.backFromConverter = restored.push(await toFolder(metadata)) - 1;
}
const answers = askTransformers(restored.map(({ folder }) => ({ folder })));

for (const [index, { name, ours, back, backFromConverter, beyond, warnings = [] }] of jobs.entries()) {
  describe(name, () => {
    test('converts with the expected warnings', () => assert.deepEqual(ours.codes, warnings));
    test("llama.cpp gives transformers' ids", () => {
      for (const [at, text] of TEXTS.entries()) {
        const compare = text === beyond ? assert.notDeepEqual : assert.deepEqual;
        compare(tokenize(ours, text), expected[index].ids[at], `on ${JSON.stringify(text.slice(0, 30))}`);
      }
    });
    test('llama.cpp joins a pair as transformers does', () => {
      assert.deepEqual(tokenize(ours, pairText(ours.metadata)), expected[index].pair);
    });
    test('comes back with the same ids, pairs and token types', () => {
      assert.deepEqual(restored[back].warnings, []);
      assert.deepEqual(answers[back], expected[index]);
    });
    if (backFromConverter === undefined) return;
    test("comes back from the converter's GGUF", () => {
      assert.deepEqual(restored[backFromConverter].warnings, []);
      assert.deepEqual(answers[backFromConverter], expected[index]);
    });
  });
}
