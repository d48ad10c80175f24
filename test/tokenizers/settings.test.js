import assert from 'node:assert/strict';
import { test } from 'node:test';
import { byteLevel, convert } from '../vectors/tokenizers/cases.js';

const [BEGIN, END, UNFLAGGED] = [295, 296, 297];
const special = (id) => ({ SpecialToken: { id, type_id: 0 } });

test('the post-processor, not the setting, decides whether BOS is added', async () => {
  const { files, json, settings } = byteLevel();
  json.post_processor = null;
  assert.equal((await convert(files)).get('add_bos_token'), false);
  settings.add_bos_token = true;
  const result = await convert(files);
  assert.deepEqual([result.get('add_bos_token'), result.codes], [false, ['tokenizer-conflict']]);
});

test('the token that is appended becomes EOS, and the named one still ends generation', async () => {
  const { files, json, settings } = byteLevel();
  settings.eos_token = '<|unflagged|>';
  json.post_processor.single.push(special('<|endoftext|>'));
  json.post_processor = { type: 'Sequence', processors: [{ type: 'ByteLevel' }, json.post_processor] };
  const result = await convert(files);
  assert.deepEqual(['add_eos_token', 'eos_token_id', 'eot_token_id'].map(result.get), [true, END, UNFLAGGED]);
});

test('a second leading token is warned of', async () => {
  const { files, json } = byteLevel();
  json.post_processor.single.splice(1, 0, special('<|unflagged|>'));
  assert.deepEqual((await convert(files)).codes, ['special-token']);
});

test('roles come from special_tokens_map.json and from config.json', async () => {
  const { json } = byteLevel();
  const files = {
    'tokenizer.json': json,
    'special_tokens_map.json': { unk_token: { content: 'a' }, mask_token: '<new>' },
  };
  const config = { eos_token_id: [UNFLAGGED, END, BEGIN], pad_token_id: -1, sep_token_id: 999 };
  const result = await convert(files, { config });
  const ids = ['unknown', 'mask', 'eos', 'eot', 'padding', 'seperator'].map((role) => result.get(`${role}_token_id`));
  assert.deepEqual(ids, [64, 300, UNFLAGGED, BEGIN, undefined, undefined]);
  assert.deepEqual([result.get('tokens')[300], result.get('token_type')[64]], ['<new>', 3]);
  assert.deepEqual(result.codes, ['special-token']);
  assert.match((await convert(files)).warnings.at(-1).message, /end-of-text/);
});

test('added tokens join from every file; conflicts, gaps and options are told', async () => {
  const { files, settings } = byteLevel();
  files['added_tokens.json'] = { '<old>': 300 };
  settings.added_tokens_decoder = { 5: { content: '<clash>' }, 310: { content: '<late>', rstrip: true } };
  const result = await convert(files);
  assert.deepEqual(result.get('tokens').slice(300, 303), ['<old>', '<late>', '[PAD302]']);
  assert.equal(result.get('tokens')[5], '&');
  assert.deepEqual(result.codes, ['tokenizer-conflict', 'tokenizer-conflict', 'tokenizer-token-options']);
});

test('chat templates: .jinja files, then the settings, then chat_template.json', async () => {
  const { files, settings } = byteLevel();
  files['chat_template.json'] = { chat_template: 'of the processor' };
  const jinja = {
    'chat_template.jinja': '\ufeffone\r\n\r\n  two\r\n',
    'additional_chat_templates/my tools.jinja': 'T',
  };
  const fromFiles = await convert({ ...files, ...jinja });
  const keys = ['chat_template', 'chat_templates', 'chat_template.my_tools', 'chat_template.tool_use'];
  assert.deepEqual(keys.map(fromFiles.get), ['one\n\n  two\n', ['my_tools'], 'T', undefined]);
  settings.chat_template = 'of the settings';
  assert.equal((await convert(files)).get('chat_template'), 'of the settings');
  settings.chat_template = null;
  assert.equal((await convert(files)).get('chat_template'), 'of the processor');
});
