import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convertTokenizer } from '../../dist/tokenizers/convert.js';
import { readTokenizerFiles } from '../../dist/tokenizers/files.js';
import { rebuildTokenizer } from '../../dist/tokenizers/from-gguf/rebuild.js';
import { convert, sentencePiece, writeFolder } from '../vectors/tokenizers/cases.js';

const KIND = { model: 'gemma4' };
const USER_DEFINED = 4;
const MARKER = { id: 313, content: '<|tool_response>', special: true };

/** With Gemma's steps, its EOS, and one of its tool markers. */
function characterBpe() {
  const withEos = (value) => JSON.parse(JSON.stringify(value).replaceAll('</s>', '<eos>'));
  const sample = sentencePiece();
  const [json, settings] = [withEos(sample.json), withEos(sample.settings)];
  json.normalizer = { type: 'Replace', pattern: { String: ' ' }, content: '▁' };
  json.pre_tokenizer = null;
  json.added_tokens.push(MARKER);
  delete settings.add_prefix_space;
  return { files: { 'tokenizer.json': json, 'tokenizer_config.json': settings }, json, settings };
}

const spelled = (merges) => merges.map((merge) => [merge].flat().join(' '));

test('a tool marker is printed, and ends generation without taking a role', async () => {
  const { get, codes } = await convert(characterBpe().files, { ...KIND, stops: [2, MARKER.id] });
  assert.deepEqual(
    [get('model'), get('token_type')[MARKER.id], get('eot_token_id')],
    ['gemma4', USER_DEFINED, undefined],
  );
  assert.deepEqual(codes, []);
});

test('the merges and the special markers come back from the GGUF', async () => {
  const { files, json } = characterBpe();
  const folder = writeFolder(files);
  const request = { rows: 320, config: {}, ...KIND };
  const { metadata } = convertTokenizer({ folder: folder.location, files: await readTokenizerFiles(folder), request });
  await folder.close();
  const back = JSON.parse(rebuildTokenizer({ metadata, rows: 320 }).files.get('tokenizer.json'));
  assert.deepEqual([back.model.merges, back.normalizer], [spelled(json.model.merges), json.normalizer]);
  assert.equal(back.added_tokens.find(({ id }) => id === MARKER.id).special, true);
});

test('the BOS that llama.cpp always adds is warned of where transformers adds none', async () => {
  const { files, json, settings } = characterBpe();
  json.post_processor = null;
  delete settings.add_bos_token;
  const { get, codes } = await convert(files, KIND);
  assert.deepEqual([get('add_bos_token'), codes], [true, ['special-token']]);
});

test('a tokenizer that puts a space before the text stays SentencePiece', async () => {
  assert.equal((await convert(sentencePiece().files, KIND)).get('model'), 'llama');
});
