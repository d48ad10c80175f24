import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { readGeneration } from '../../../dist/formats/gguf/generation.js';
import { openCheckpoint } from '../../../dist/formats/index.js';
import { convert } from '../../../dist/index.js';
import { openLocal } from '../../../dist/io/local.js';
import { stopIds } from '../../../dist/tokenizers/special-tokens.js';
import { warningCodes } from '../../support/command.js';
import { addingTokens, keysUnder, modelWith } from '../../support/described.js';
import { toGguf } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';
import { byteLevel, convert as convertTokenizer, sentencePiece, writeFolder } from '../../vectors/tokenizers/cases.js';

const ONE_THREAD = { threads: 1 };

async function generationOf(own, config = {}) {
  const folder = writeFolder({ 'generation_config.json': own });
  const generation = await readGeneration(folder, config);
  await folder.close();
  return generation;
}

test('stop tokens and sampling defaults reach the GGUF, and come back', async () => {
  const settings = { do_sample: true, temperature: 0.5, top_k: 20, top_p: 0.75, repetition_penalty: 1.25 };
  const stops = [299, 300, 301, 302, 303, 304, 10];
  const folder = modelWith(
    {
      'tokenizer.json': addingTokens(['<|a|>', '<|im_end|>', '<|b|>', '<|c|>', '<|d|>']),
      'generation_config.json': { ...settings, eos_token_id: stops, suppress_tokens: [7, 305] },
    },
    { config: { vocab_size: 305 } },
  );
  const { file, warnings } = await toGguf(folder, ONE_THREAD);
  assert.deepEqual(warningCodes({ warnings }), ['generation-setting']);
  assert.deepEqual(await keysUnder('general.sampling.', file), {
    temp: 0.5,
    top_k: 20,
    top_p: 0.75,
    penalty_repeat: 1.25,
  });
  const location = openLocal(file);
  assert.deepEqual(new Set(stopIds((await openCheckpoint(location)).metadata)), new Set(stops));
  await location.folder.close();

  const back = scratchPath('back');
  assert.deepEqual(warningCodes(await convert(file, back, ONE_THREAD)), []);
  const { eos_token_id, bos_token_id, pad_token_id, ...rest } = JSON.parse(
    fs.readFileSync(path.join(back, 'generation_config.json')),
  );
  assert.deepEqual([new Set(eos_token_id), rest], [new Set(stops), { ...settings, suppress_tokens: [7] }]);
});

test("the stop tokens are generation_config.json's, or else config.json's, or else text_config's", async () => {
  const text_config = { eos_token_id: 3 };
  assert.deepEqual((await generationOf({ eos_token_id: 1 }, { eos_token_id: 2, text_config })).stops, [1]);
  assert.deepEqual((await generationOf(undefined, { eos_token_id: [2, 4], text_config })).stops, [2, 4]);
  assert.deepEqual((await generationOf(undefined, { eos_token_id: null, text_config })).stops, [3]);
});

test('a stop token that no key can carry is named', async () => {
  const { files } = byteLevel();
  const many = await convertTokenizer(files, { stops: [1, 2, 3, 4, 5, 6, 9999] });
  assert.deepEqual(many.codes, ['special-token', 'special-token']);
  assert.match(many.warnings.map(({ message }) => message).join(), /9999.*generation at 6 /);
  const harmony = {
    ...files,
    'tokenizer.json': addingTokens(['<|end|>', '<|call|>', '<|return|>'])(files['tokenizer.json']),
  };
  assert.match((await convertTokenizer(harmony, { stops: [300] })).warnings.at(-1).message, /at 300 \("<\|end\|>"\)/);
});

test('settings that GGUF cannot hold are named, and those that ask for nothing are not', async () => {
  const quiet = {
    max_new_tokens: 2048,
    do_sample: false,
    num_beams: 1,
    stop_strings: [],
    cache_implementation: 'hybrid',
  };
  assert.deepEqual((await generationOf({ ...quiet, _from_model_config: true, top_k: null })).warnings, []);
  const lossy = { stop_strings: ['User:'], num_beams: 4, bad_words_ids: [[5]], temperature: 'hot', novelty: 1 };
  const [{ code, message }] = (await generationOf(lossy)).warnings;
  assert.deepEqual([code, Object.keys(lossy).filter((name) => !message.includes(name))], ['generation-setting', []]);
  const suppressing = await generationOf({ suppress_tokens: [7] });
  assert.deepEqual([[...suppressing.metadata.keys()], suppressing.lost], [['tokenizer.ggml.suppress_tokens'], {}]);
  assert.match((await generationOf('{"eos_token_id": [1,')).warnings[0].message, /not valid JSON/);
  const older = await generationOf(undefined, { temperature: 0.5, top_k: 50, hidden_size: 8 });
  assert.deepEqual([[...older.metadata.keys()], older.warnings], [['general.sampling.temp'], []]);
});

describe('a pad token without a row', () => {
  const PAD = '[PAD]';
  const padded = (json, id) => ({ ...json, added_tokens: [...json.added_tokens, { id, content: PAD, special: true }] });
  const inVocab = (json) => ({ ...json, model: { ...json.model, vocab: { ...json.model.vocab, [PAD]: 300 } } });
  const { json: bytes } = byteLevel();
  const {
    json: pieces,
    files: { 'tokenizer.model': model },
  } = sentencePiece();
  const merges = bytes.model.merges.map((merge) => [merge].flat().join(' ')).join('\n');
  // A piece is field 1 of the model, and its text is field 1 of the piece.
  const withPiece = Buffer.concat([model, Buffer.from([0x0a, 7, 0x0a, 5]), Buffer.from(PAD)]);
  const CASES = {
    'added to byte-level BPE': [300, { 'tokenizer.json': padded(bytes, 300) }],
    'in its vocabulary too': [300, { 'tokenizer.json': inVocab(padded(bytes, 300)) }],
    'in vocab.json': [295, { 'vocab.json': { ...bytes.model.vocab, [PAD]: 295 }, 'merges.txt': merges }],
    'added to SentencePiece': [313, { 'tokenizer.json': padded(pieces, 313), 'tokenizer.model': model }],
    'in added_tokens.json': [310, { 'tokenizer.model': model, 'added_tokens.json': { [PAD]: 310 } }],
    'in tokenizer.model': [310, { 'tokenizer.model': withPiece }],
  };
  for (const [title, [rows, files]] of Object.entries(CASES)) {
    test(`is dropped when it is ${title}`, async () => {
      const config = { eos_token_id: 2, pad_token_id: rows };
      const result = await convertTokenizer(
        { ...files, 'tokenizer_config.json': { pad_token: PAD } },
        { rows, config, className: 'GPT2Tokenizer' },
      );
      assert.deepEqual([result.get('tokens').length, result.get('padding_token_id')], [rows, undefined]);
      assert.match(result.warnings.find(({ code }) => code === 'token-dropped').message, /\[PAD\]/);
    });
  }

  test('is refused if texts or chats need it', async () => {
    for (const settings of [{ eos_token: PAD }, { chat_template: `{{ '${PAD}' }}` }]) {
      const files = { 'tokenizer.json': padded(bytes, 300), 'tokenizer_config.json': settings };
      await assert.rejects(convertTokenizer(files, { rows: 300 }), { code: 'bad-tokenizer' });
    }
  });
});
