import assert from 'node:assert/strict';
import { test } from 'node:test';
import { readGgufTokenizer } from '../../dist/tokenizers/index.js';
import { byteLevel, convert, describe, writeFolder } from '../vectors/tokenizers/cases.js';

const LFS_POINTER = 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n';
const firstSplit = (json) => json.pre_tokenizer.pretokenizers[0];

test("the worker gives the converter's metadata, with or without a listing of the folder", async () => {
  const { files, config, expected } = byteLevel();
  const folder = writeFolder(files);
  const unlisted = { location: folder.location, names: undefined, open: (name) => folder.open(name) };
  for (const each of [folder, unlisted]) {
    const { metadata, warnings } = await readGgufTokenizer(each, { rows: 320, config });
    assert.deepEqual(describe(metadata), expected);
    assert.equal(warnings.length, 1);
    assert.match(warnings[0].message, /320 rows.*300 tokens/);
  }
  await assert.rejects(readGgufTokenizer(folder, { rows: 299, config }), { code: 'bad-tokenizer', exitCode: 2 });
});

test('an abort stops the worker', async () => {
  const controller = new AbortController();
  const reading = readGgufTokenizer(writeFolder(byteLevel().files), { rows: 320, config: {} }, controller.signal);
  setImmediate(() => controller.abort());
  await assert.rejects(reading, { code: 'interrupted' });
});

test('merges read alike as pairs and as strings, and there must be some', async () => {
  const { files, json, expected } = byteLevel();
  assert.ok(Array.isArray(json.model.merges[0]));
  json.model.merges = json.model.merges.map((pair) => pair.join(' '));
  assert.deepEqual((await convert(files)).metadata, expected);
  for (const [merges, message] of [
    [[], /no merges/],
    [undefined, /no merges/],
    [['a b c'], /not two tokens/],
    [[['q', 'z']], /no token "qz"/],
  ]) {
    json.model.merges = merges;
    await assert.rejects(convert(files), { code: 'bad-tokenizer', message });
  }
});

test('the pre-tokenizer survives an added token, but not a changed pattern', async () => {
  const { files, json } = byteLevel();
  json.added_tokens.push({ id: 300, content: '33' });
  assert.equal((await convert(files)).get('pre'), 'llama-bpe');
  firstSplit(json).pattern.Regex = firstSplit(json).pattern.Regex.replace('{1,3}', '{1,4}');
  await assert.rejects(convert(files), { code: 'unknown-pre-tokenizer', message: /\{1,4\}.*--pre-tokenizer NAME/ });
  const known = await convert(files, { preTokenizer: 'qwen2' });
  assert.deepEqual([known.get('pre'), known.codes], ['qwen2', []]);
  const unknown = await convert(files, { preTokenizer: 'qwen9' });
  assert.deepEqual([unknown.get('pre'), unknown.codes], ['qwen9', ['unknown-pre-tokenizer']]);
});

test('ignore_merges picks the name, or is warned of', async () => {
  const { files, json } = byteLevel();
  json.model.ignore_merges = false;
  assert.equal((await convert(files)).get('pre'), 'smaug-bpe');
  json.model.ignore_merges = true;
  firstSplit(json).pattern.Regex = firstSplit(json).pattern.Regex.replace('{1,3}', '');
  const result = await convert(files);
  assert.deepEqual([result.get('pre'), result.codes], ['qwen2', ['tokenizer-merges']]);
});

test('steps that llama.cpp lacks are named, and the folder is not', async () => {
  const { files, json } = byteLevel();
  json.normalizer = { type: 'Sequence', normalizers: [{ type: 'NFKC' }, { type: 'Lowercase' }] };
  json.pre_tokenizer.pretokenizers[1].add_prefix_space = true;
  const [warning] = (await convert(files)).warnings;
  assert.equal(warning.code, 'tokenizer-normalizer');
  assert.match(warning.message, /in tokenizer\.json .*NFKC, Lowercase and a leading space/);
});

test('tokens beyond the matrix are refused, unless they are known to be unused', async () => {
  const { files, json } = byteLevel();
  assert.deepEqual((await convert(files, { rows: 300 })).warnings, []);
  await assert.rejects(convert(files, { rows: 290 }), { code: 'bad-tokenizer', message: /id 294.* 290 rows/ });
  const extra = Array.from({ length: 6 }, (_, index) => ({ id: 300 + index, content: `<extra${index}>` }));
  json.added_tokens.push(...extra);
  await assert.rejects(convert(files, { rows: 300 }), { code: 'bad-tokenizer', message: /"<extra0>".* 300 rows/ });
  const result = await convert(files, { rows: 300, unusedTokens: extra.map(({ content }) => content) });
  assert.deepEqual([result.get('tokens').length, result.codes], [300, ['token-dropped']]);
});

test('no text appears twice in the token list', async () => {
  const { files, json } = byteLevel();
  const token = { id: 300, content: '[PAD301]' };
  json.added_tokens.push(token);
  assert.equal(new Set((await convert(files)).get('tokens')).size, 320);
  for (token.content of ['a', 'a\0b']) {
    await assert.rejects(convert(files), { code: 'bad-tokenizer', message: /"a" twice, as ids 64 and 300/ });
  }
});

test('vocab.json and merges.txt convert, also with CRLF, a byte-order mark and blank lines', async () => {
  const { json, expected } = byteLevel();
  const lines = ['\ufeff#version: 0.2', '', ...json.model.merges.map((pair) => pair.join(' ')), '', ''];
  assert.ok(lines.some((line) => line.startsWith('# ')));
  const files = {
    'vocab.json': `\ufeff${JSON.stringify({ ...json.model.vocab, '<|endoftext|>': 295, ['__proto__']: 296 })}\r\n`,
    'merges.txt': lines.join('\r\n'),
    'added_tokens.json': '{"constructor": 297}',
  };
  await assert.rejects(convert(files), { code: 'unknown-pre-tokenizer', message: /no tokenizer_class/ });
  const result = await convert(files, { className: 'GPT2Tokenizer' });
  assert.deepEqual(result.get('merges'), expected['tokenizer.ggml.merges'].value);
  assert.deepEqual(result.get('tokens').slice(295, 298), ['<|endoftext|>', '__proto__', 'constructor']);
  assert.deepEqual(result.get('token_type').slice(295, 299), [3, 1, 4, 5]);
  assert.deepEqual([result.get('pre'), result.get('eos_token_id'), result.codes], ['gpt-2', 295, []]);
  files['tokenizer_config.json'] = { tokenizer_class: 'Qwen2TokenizerFast' };
  assert.equal((await convert(files)).get('pre'), 'qwen2');
});

test('tokenizer.json reads alike in other encodings, and beside a tiktoken file', async () => {
  const { files, json, expected } = byteLevel();
  const text = JSON.stringify(json, null, 2).replaceAll('\n', '\r\n\r\n');
  files['tokenizer.model'] = 'IQ== 0\nIg== 1\n';
  for (const content of [text, `\ufeff${text}`, Buffer.from(`\ufeff${text}`, 'utf16le')]) {
    assert.deepEqual((await convert({ ...files, 'tokenizer.json': content })).metadata, expected);
  }
});

const { json: good } = byteLevel();
const withModel = (model) => ({ 'tokenizer.json': { ...good, model } });

for (const [name, files, code, message] of [
  ['no tokenizer', {}, 'bad-tokenizer', /no tokenizer\.json.*base model/],
  ['vocab.json alone', { 'vocab.json': {} }, 'bad-tokenizer', /no merges\.txt/],
  ['a tiktoken file alone', { 'tokenizer.model': 'IQ== 0\nIg== 1\n' }, 'bad-tokenizer', /tiktoken/],
  ['an LFS pointer as tokenizer.json', { 'tokenizer.json': LFS_POINTER }, 'lfs-pointer', /tokenizer\.json/],
  ['an LFS pointer as tokenizer.model', { 'tokenizer.model': LFS_POINTER }, 'lfs-pointer', /tokenizer\.model/],
  ['broken JSON', { 'tokenizer.json': '{\n  "a": 1,\n  "b" 2\n}' }, 'bad-json', /line 3/],
  ['WordLevel', withModel({ type: 'WordLevel', vocab: {} }), 'unsupported', /WordLevel/],
  ['Unigram with bytes', withModel({ vocab: [['a', -1]], byte_fallback: true }), 'unsupported', /Unigram with byte/],
  ['BPE with word marks', withModel({ ...good.model, end_of_word_suffix: '</w>' }), 'unsupported', /word marks/],
  ['one id for two tokens', withModel({ vocab: { a: 0, b: 0 } }), 'bad-tokenizer', /both "a" and "b"/],
  ['an id that is text', withModel({ vocab: { a: '0' } }), 'bad-tokenizer', /whole number/],
  ['a setting of the wrong type', { 'tokenizer_config.json': { add_bos_token: 1 } }, 'bad-tokenizer', /add_bos_token/],
]) {
  test(`refuses ${name}`, () => assert.rejects(convert(files), { code, message }));
}
