import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { arrayValue, scalarValue } from '../../dist/containers/gguf/values.js';
import * as weightsmith from '../../dist/index.js';
import { rebuildTokenizer } from '../../dist/tokenizers/from-gguf/rebuild.js';
import { nameThatStrips } from '../../dist/tokenizers/stripping.js';
import { toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { byteLevel, convert, unigram, wordPiece } from '../vectors/tokenizers/cases.js';

const convertSample = ({ files, config }, options) => convert(files, { rows: config.vocab_size, ...options });
const without = (metadata, ...names) =>
  Object.fromEntries(Object.entries(metadata).filter(([key]) => !names.includes(key.replace('tokenizer.ggml.', ''))));

/** The folder that comes back from metadata in the vectors' form. */
function restore(described, more = {}) {
  const typed = ({ type, value }) =>
    Array.isArray(value) ? arrayValue(type.split(' ').at(-1), value) : scalarValue(type, value);
  const metadata = new Map(Object.entries({ ...described, ...more }).map(([key, each]) => [key, typed(each)]));
  const { files, warnings } = rebuildTokenizer({ metadata, rows: 320 });
  const [json, settings] = [...files.values()].map((bytes) => JSON.parse(bytes));
  return { json, settings, warnings };
}

const STEPS = ['normalizer', 'pre_tokenizer', 'post_processor', 'decoder', 'model', 'added_tokens'];

function assertComesBack(metadata, json) {
  const back = restore(metadata);
  assert.deepEqual(back.warnings, []);
  for (const key of STEPS) assert.deepEqual(back.json[key], json[key], key);
}

function asLines({ files, json, config }, lineEnd = '\n') {
  const text = Object.keys(json.model.vocab).join(lineEnd) + lineEnd;
  return { config, files: { ...files, 'tokenizer.json': undefined, 'vocab.txt': text } };
}

test("WordPiece gets the converter's metadata, and comes back from either", async () => {
  const sample = wordPiece();
  const { metadata, codes } = await convertSample(sample);
  assert.deepEqual(
    without(metadata, 'pre', 'normalizer.strip_accents'),
    without(sample.expected, 'pre', 'token_type_count'),
  );
  assert.deepEqual(codes, []);
  assertComesBack(metadata, sample.json);
  assertComesBack(sample.expected, sample.json);
  assert.ok(restore(metadata).settings.model_input_names.includes('token_type_ids'));
});

test('vocab.txt gives the same, with CRLF, a byte-order mark and no settings', async () => {
  const sample = asLines(wordPiece(), '\r\n');
  sample.files['vocab.txt'] = `\ufeff${sample.files['vocab.txt']}`;
  sample.files['tokenizer_config.json'] = undefined;
  const { metadata, codes } = await convertSample(sample);
  assert.deepEqual([metadata, codes], [(await convertSample(wordPiece())).metadata, []]);
});

for (const [settings, lowercase, stripsAccents, codes] of [
  [{ do_lower_case: false }, false, false, ['tokenizer-conflict']],
  [{ strip_accents: false }, true, false, ['tokenizer-conflict']],
  [{ do_lower_case: false, tokenizer_class: 'PreTrainedTokenizerFast' }, true, true, []],
  [{ tokenize_chinese_chars: false }, true, true, ['tokenizer-conflict', 'tokenizer-normalizer']],
]) {
  test(`an uncased tokenizer.json under ${JSON.stringify(settings)}`, async () => {
    const sample = wordPiece();
    Object.assign(sample.settings, settings);
    const { get, ...result } = await convertSample(sample);
    const found = [get('normalizer.lowercase'), get('normalizer.strip_accents'), result.codes];
    assert.deepEqual(found, [lowercase, stripsAccents, codes]);
  });
}

test('a class that splits words in its own way is warned of, even if only config.json names it', async () => {
  const sample = asLines(wordPiece());
  delete sample.files['tokenizer_config.json'].tokenizer_class;
  sample.config.tokenizer_class = 'BertJapaneseTokenizer';
  assert.match((await convertSample(sample)).warnings[0].message, /BertJapaneseTokenizer/);
});

test('a Korean vocabulary is warned of only where accents are stripped', async () => {
  const sample = asLines(wordPiece());
  sample.files['vocab.txt'] = sample.files['vocab.txt'].replace('##ed', '##\u1161');
  assert.match((await convertSample(sample)).warnings[0].message, /Korean/);
  sample.files['tokenizer_config.json'].strip_accents = false;
  assert.deepEqual((await convertSample(sample)).codes, []);
});

test('added words and odd pieces get distinct texts, and come back', async () => {
  const sample = wordPiece();
  Object.assign(sample.json.model.vocab, { '##': 17, '▁': 18, '##▁▁': 19 });
  const added = ['ed', 'covid', '北京'].map((content, at) => ({ id: 20 + at, content, special: false }));
  sample.json.added_tokens.push(...added);
  const { get, codes, metadata } = await convertSample(sample, { rows: 24 });
  assert.deepEqual(get('tokens').slice(17), ['▁##', '▁▁', '##▁▁', '▁ed', '▁covid', '北京', '[PAD23]']);
  assert.deepEqual(codes, ['tokenizer-token-options']);
  assert.deepEqual(restore(metadata).json.model.vocab, { ...sample.json.model.vocab, ed: 20, covid: 21, 北京: 22 });
});

test("Unigram gets the converter's metadata and the mask that it loses, and comes back from either", async () => {
  const sample = unigram();
  const { metadata, codes } = await convertSample(sample);
  assertComesBack(metadata, sample.json);
  const fromConverter = restore(sample.expected).json;
  assert.deepEqual(
    [fromConverter.added_tokens, fromConverter.post_processor],
    [sample.json.added_tokens, sample.json.post_processor],
  );
  for (const [key, value] of Object.entries({ tokens: '<mask>', scores: 0, token_type: 3 })) {
    sample.expected[`tokenizer.ggml.${key}`].value[31] = value;
  }
  assert.deepEqual([metadata, codes], [without(sample.expected, 'token_type_count'), []]);
});

for (const name of ['tokenizer.json', 'sentencepiece.bpe.model']) {
  test(`${name} gives the same Unigram with no other file`, async () => {
    const sample = unigram();
    const { metadata, codes } = await convertSample({ ...sample, files: { [name]: sample.files[name] } });
    assert.deepEqual([metadata, codes], [(await convertSample(sample)).metadata, []]);
  });
}

test('the steps of tokenizer.json count where no class replaces them', async () => {
  const sample = unigram();
  sample.json.pre_tokenizer = { type: 'Metaspace', replacement: '▁', prepend_scheme: 'always' };
  sample.json.normalizer = { type: 'Lowercase' };
  assert.equal((await convertSample(sample)).get('remove_extra_whitespaces'), true);
  sample.settings.tokenizer_class = 'PreTrainedTokenizerFast';
  const { get, codes } = await convertSample(sample);
  assert.deepEqual([get('remove_extra_whitespaces'), codes], [false, ['tokenizer-normalizer']]);
});

/** Byte-level BPE with an encoder's tokens, of which the mask swallows the space before it. */
function byteLevelEncoder(type, [cls, sep, mask]) {
  const { json } = byteLevel();
  json.pre_tokenizer = { type: 'ByteLevel', add_prefix_space: false };
  json.model.ignore_merges = false;
  json.added_tokens.push(
    ...[cls, sep, mask].map((content, at) => ({ id: 300 + at, content, special: true, lstrip: content === mask })),
  );
  json.post_processor = { type, cls: [cls, 300], sep: [sep, 301] };
  return { 'tokenizer.json': json, 'tokenizer_config.json': { cls_token: cls, sep_token: sep, mask_token: mask } };
}

const pairOf = ({ post_processor }) => post_processor.pair.map((piece) => Object.values(piece)[0].id).join(' ');

test("RoBERTa's doubled separator and its mask go to the GGUF and back", async () => {
  const { get, codes, metadata } = await convert(byteLevelEncoder('RobertaProcessing', ['<s>', '</s>', '<mask>']));
  assert.deepEqual([get('pre'), get('add_eos_token'), get('add_sep_token'), codes], ['jina-v2-es', true, true, []]);
  const { json } = restore(metadata);
  assert.deepEqual([pairOf(json), json.added_tokens.at(-1).lstrip], ['<s> A </s> </s> B </s>', true]);
});

test("ModernBERT's mask is stripped by the model's name, and is warned of under another", async () => {
  const files = byteLevelEncoder('BertProcessing', ['[CLS]', '[SEP]', '[MASK]']);
  const { codes, metadata, naming } = await convert(files);
  const names = ['ModernBERT Base', 'Mine'].map((name) => nameThatStrips(name, naming));
  assert.deepEqual([names, codes], [['Modern-BERT Base', 'Mine (Modern-BERT)'], []]);
  const { json } = restore(metadata, { 'general.name': { type: 'string', value: names[1] } });
  assert.deepEqual([pairOf(json), json.added_tokens.at(-1).lstrip], ['[CLS] A [SEP] B [SEP]', true]);
  assert.deepEqual((await convert(files, { modelName: 'Mine' })).codes, ['tokenizer-token-options']);
});

/** The kind of tokenizer does not hang on the family, so a toy Llama can carry it. */
function modelWith({ files }) {
  const folder = toyLlama({ config: { num_hidden_layers: 1 }, written: { bos_token_id: null, eos_token_id: null } });
  for (const name of fs.readdirSync(folder))
    if (/^(tokenizer|generation)/.test(name)) fs.rmSync(path.join(folder, name));
  for (const [name, content] of Object.entries(files)) {
    if (content === undefined || name === 'config.json') continue;
    fs.writeFileSync(path.join(folder, name), name.endsWith('.json') ? JSON.stringify(content) : content);
  }
  return folder;
}

for (const [name, make, change, key] of [
  [
    'WordPiece',
    wordPiece,
    ({ settings }) => Object.assign(settings, { strip_accents: false }),
    'normalizer.strip_accents',
  ],
  ['Unigram', unigram, ({ json }) => json.model.vocab[30].splice(1, 1, -9), 'scores[30]'],
]) {
  test(`diff finds nothing between a folder with ${name} and its GGUF, until ${key} changes`, async () => {
    const [sample, gguf] = [make(), scratchPath('model.gguf')];
    const folder = modelWith(sample);
    await weightsmith.convert(folder, gguf);
    const keysAgainst = async (other) => (await weightsmith.diff(other, gguf)).tokenizer.map((each) => each.key);
    assert.deepEqual(await keysAgainst(folder), []);
    change(sample);
    assert.deepEqual(await keysAgainst(modelWith(sample)), [`tokenizer.ggml.${key}`]);
  });
}

const edited = (sample, edit) => {
  edit(sample);
  return sample;
};

for (const [name, sample, code, message] of [
  ['vocab.txt without [UNK]', { 'vocab.txt': '[CLS]\n[SEP]\na\n' }, 'bad-tokenizer', /lacks "\[UNK\]"/],
  ['vocab.txt without [CLS]', { 'vocab.txt': '[UNK]\na\n' }, 'bad-tokenizer', /cls_token and sep_token/],
  ['vocab.txt beyond the matrix', { 'vocab.txt': `[UNK]\n${'a\n'.repeat(400)}` }, 'bad-tokenizer', /only 320 rows/],
  [
    'another prefix',
    edited(wordPiece(), ({ json }) => Object.assign(json.model, { continuing_subword_prefix: '@@' })).files,
    'unsupported',
    /"@@"/,
  ],
  [
    'a piece without a score',
    edited(unigram(), ({ json }) => json.model.vocab[5].pop()).files,
    'bad-tokenizer',
    /place 5/,
  ],
  [
    'a character map that is cut',
    edited(unigram(), ({ json }) => Object.assign(json.normalizer, { precompiled_charsmap: 'AAQAAAAA' })).files,
    'bad-tokenizer',
    /cut short/,
  ],
  [
    'a class whose ids are not known',
    {
      'sentencepiece.bpe.model': unigram().files['sentencepiece.bpe.model'],
      'tokenizer_config.json': { tokenizer_class: 'CamembertTokenizer' },
    },
    'unsupported',
    /CamembertTokenizer/,
  ],
]) {
  test(`refuses ${name}`, () => assert.rejects(convert(sample), { code, message }));
}
