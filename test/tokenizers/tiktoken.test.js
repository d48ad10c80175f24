import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert } from '../vectors/tokenizers/cases.js';

const BYTES = Array.from({ length: 256 }, (_, byte) => [byte]);
const ranked = (...words) =>
  [...BYTES, ...words].map((each, rank) => `${Buffer.from(each).toString('base64')} ${rank}\n`).join('');
const KIMI = {
  auto_map: { AutoTokenizer: ['tokenization_kimi.TikTokenTokenizer', null] },
  added_tokens_decoder: { 261: { content: '[EOS]', special: true }, 263: { content: '<think>', special: false } },
  eos_token: '[EOS]',
};
const FILE = ranked('bc', 'ab', 'abc', ' abc');
const read = (file, config = KIMI, request = {}) =>
  convert({ 'tiktoken.model': file, 'tokenizer_config.json': config }, { rows: 265, ...request });

test('merges follow from the ranks, and the ids after them are special', async () => {
  const result = await read(FILE);
  assert.deepEqual([result.get('pre'), result.get('eos_token_id'), result.codes], ['kimi-k2', 261, []]);
  // "bc" outranks "ab", so tiktoken reaches "abc" from "a" and "bc".
  assert.deepEqual(result.get('merges'), ['b c', 'a b', 'a bc', 'Ġ abc']);
  assert.deepEqual(result.get('tokens').slice(259, 264), [
    'Ġabc',
    '<|reserved_token_260|>',
    '[EOS]',
    '<|reserved_token_262|>',
    '<think>',
  ]);
  assert.deepEqual([...result.get('token_type')].slice(259), [1, 3, 3, 3, 4, 3]);
  assert.deepEqual((await read(`\ufeff${FILE.replaceAll('\n', '\r\n\r\n')}`)).metadata, result.metadata);
});

test('a token that no merge reaches is named', async () => {
  assert.deepEqual((await read(ranked('ab', 'xyz'))).codes, ['tokenizer-merges']);
});

test("another maker's file needs the name of its pre-tokenizer", async () => {
  await assert.rejects(read(FILE, {}), { code: 'unknown-pre-tokenizer' });
  assert.equal((await read(FILE, {}, { preTokenizer: 'qwen2' })).get('pre'), 'qwen2');
});

for (const [file, message] of [
  [`${FILE}not a line`, /line 261/],
  [`${FILE}eHk= 259`, /repeats a token or a rank on line 261/],
  [`${FILE}eHk= 262`, /no token of rank 260/],
  [`${FILE}eHk= 265`, /only 265 rows/],
  [FILE.slice(0, 70), /no token for the byte 10/],
  [ranked('a'.repeat(5000)), /over 4096 bytes/],
]) {
  test(`a damaged file is refused: ${message.source}`, () =>
    assert.rejects(read(file), { code: 'bad-tokenizer', message }));
}
