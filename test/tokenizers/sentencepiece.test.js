import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert, sentencePiece } from '../vectors/tokenizers/cases.js';

/** A later protobuf field replaces an earlier one, so a model can be changed by appending. */
const TRAINER = 0x12;
const NORMALIZER = 0x1a;
const withField = (model, message, field, value) =>
  Buffer.concat([model, Buffer.from([message, 2, field << 3, value])]);

test("tokenizer.model gives the converter's metadata, with or without tokenizer.json", async () => {
  const { files, expected } = sentencePiece();
  assert.ok(expected['tokenizer.ggml.tokens'].value.includes('\ufeff'));
  const result = await convert(files);
  assert.deepEqual([result.metadata, result.codes], [expected, []]);
  const { 'tokenizer.ggml.add_sep_token': _fromJson, ...rest } = expected;
  const alone = await convert({ ...files, 'tokenizer.json': undefined });
  assert.deepEqual([alone.metadata, alone.codes], [rest, []]);
});

test("tokenizer.json alone ranks the tokens as SentencePiece's scores do", async () => {
  const { files, expected } = sentencePiece();
  const result = await convert({ ...files, 'tokenizer.model': undefined });
  const { 'tokenizer.ggml.scores': scores, ...rest } = expected;
  const { 'tokenizer.ggml.scores': derived, ...ourRest } = result.metadata;
  assert.deepEqual([ourRest, result.codes], [rest, []]);
  const merged = result
    .get('tokens')
    .flatMap((text, id) => (result.get('token_type')[id] === 1 && text.length > 1 ? [id] : []));
  const ranked = ({ value }) => merged.toReversed().sort((a, b) => value[b] - value[a]);
  assert.deepEqual(ranked(derived), ranked(scores));
});

test('a merge that llama.cpp would make and the file lacks is warned of', async () => {
  const { files, json } = sentencePiece();
  json.model.merges.pop();
  assert.deepEqual((await convert({ ...files, 'tokenizer.model': undefined })).codes, ['tokenizer-merges']);
});

test('tokenizer.json wins over a stale tokenizer.model', async () => {
  const { files, json } = sentencePiece();
  json.model.vocab.新 = 313;
  const result = await convert(files);
  assert.deepEqual([result.get('tokens')[313], result.codes], ['新', ['tokenizer-conflict']]);
});

test('the space prefix follows the steps, the setting or the model', async () => {
  const { files, json, settings } = sentencePiece();
  const prefix = async (changes) => (await convert({ ...files, ...changes })).get('add_space_prefix');
  const withoutPrefix = withField(files['tokenizer.model'], NORMALIZER, 3, 0);
  assert.equal(await prefix({ 'tokenizer.json': undefined, 'tokenizer.model': withoutPrefix }), false);
  assert.equal(await prefix({ 'tokenizer_config.json': { ...settings, add_prefix_space: false } }), false);
  json.normalizer = null;
  json.pre_tokenizer = { type: 'Metaspace', replacement: '▁', prepend_scheme: 'first', split: false };
  assert.equal(await prefix(), undefined);
  json.pre_tokenizer.prepend_scheme = 'never';
  assert.equal(await prefix(), false);
});

test('what llama.cpp cannot do with a model is named', async () => {
  const { files, json } = sentencePiece();
  const changed = (...field) =>
    convert({
      ...files,
      'tokenizer.json': undefined,
      'tokenizer.model': withField(files['tokenizer.model'], ...field),
    });
  assert.deepEqual((await changed(TRAINER, 3, 1)).codes, ['tokenizer-merges']);
  assert.deepEqual((await changed(NORMALIZER, 4, 1)).codes, ['tokenizer-normalizer']);
  await assert.rejects(changed(TRAINER, 3, 3), { code: 'unsupported', message: /SentencePiece word/ });
  assert.deepEqual((await convert(files, { preTokenizer: 'qwen2' })).codes, ['unused-option']);
  delete json.model.vocab['<0xFF>'];
  assert.deepEqual((await convert({ ...files, 'tokenizer.model': undefined })).codes, ['tokenizer-bytes']);
});

test('a model that is cut short, or too large for the matrix, is refused', async () => {
  const model = sentencePiece().files['tokenizer.model'];
  const cuts = Array.from({ length: 20 }, (_, index) => 1000 + index);
  for (const length of [0, ...cuts, model.length - 1]) {
    await assert.rejects(convert({ 'tokenizer.model': model.subarray(0, length) }), /not a whole SentencePiece model/);
  }
  await assert.rejects(convert({ 'tokenizer.model': model }, { rows: 300 }), /id 309.* 300 rows/);
});

test('without settings, the model names its own markers, and the lack of a BOS is told', async () => {
  const result = await convert({ 'tokenizer.model': sentencePiece().files['tokenizer.model'] });
  assert.deepEqual(['bos_token_id', 'eos_token_id', 'add_bos_token'].map(result.get), [1, 2, false]);
  assert.deepEqual(result.codes, ['special-token']);
});

test('a user-defined piece is matched whole when there is no tokenizer.json to say otherwise', async () => {
  const piece = Buffer.from([0x0a, 7, 0x0a, 3, ...Buffer.from('<u>'), 0x18, 4]);
  const result = await convert({ 'tokenizer.model': Buffer.concat([sentencePiece().files['tokenizer.model'], piece]) });
  assert.deepEqual([result.get('tokens')[310], result.get('token_type')[310]], ['<u>', 4]);
});
