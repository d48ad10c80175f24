// `imatrix` and `eval`, with stand-ins for llama.cpp. conformance/measuring.test.js runs the real programs.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { after, beforeEach, describe, test } from 'node:test';
import { evaluate, getMetadata, imatrix, inspect } from '../../dist/index.js';
import { writeJson } from '../../examples/sample/safetensors.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { replaceEnvironment } from '../support/environment.js';
import { jsonIn, toFolder, toyExperts } from '../support/mlx.js';
import { toGguf, toyLlama } from '../support/models.js';
import { pageOf } from '../support/page.js';
import { scratchFile, scratchFolder, scratchPath } from '../support/scratch.js';
import { installImatrix, installPerplexity } from '../support/stand-ins.js';
import { modelOf, readVector } from '../vectors/families/index.js';

const llamaCpp = scratchFolder();
installImatrix(llamaCpp);
installPerplexity(llamaCpp);
const OPTIONS = { llamaCpp, threads: 1 };
const environment = { ...process.env };

beforeEach(() => {
  const files = {
    IMATRIX_CALL: scratchPath('call'),
    PERPLEXITY_CALLS: scratchFile('calls', ''),
    TMPDIR: scratchFolder(),
  };
  replaceEnvironment({ ...environment, ...files });
});
after(() => replaceEnvironment(environment));

function chatting(chat_template) {
  const folder = toyLlama({ config: { tie_word_embeddings: true } });
  writeJson(folder, 'tokenizer_config.json', { ...jsonIn(folder, 'tokenizer_config.json'), chat_template });
  return folder;
}

const TURNS = '{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}';
const tied = chatting(TURNS);

describe('imatrix', () => {
  async function calibrate(source, options) {
    const file = scratchPath('imatrix.gguf');
    const result = await imatrix(source, file, { ...OPTIONS, ...options });
    return { file, result, call: JSON.parse(fs.readFileSync(process.env.IMATRIX_CALL, 'utf8')) };
  }

  test('stages Q8_0, covers a tied embedding, uses the chat template, and leaves nothing behind', async () => {
    const activities = new Set();
    const { file, result, call } = await calibrate(tied, { onProgress: ({ activity }) => activities.add(activity) });
    const types = call.tensors
      .filter(({ shape }) => shape.length > 1)
      .map(({ name, dtype }) => (name === 'output.weight' ? 'head' : dtype));
    assert.deepEqual(new Set(types), new Set(['Q8_0', 'head']));
    assert.match(call.text, /<system>You are a helpful assistant[^<]*<\/><user>Why does bread/);
    assert.match(call.text, /<assistant>\{"name":"find_trains"/);

    const names = (await inspect(file)).files[0].tensors.map(({ name }) => name);
    assert.ok(names.includes('token_embd.weight.in_sum2') && !names.includes('output.weight.in_sum2'));
    const { entries } = await getMetadata(file, ['imatrix.datasets']);
    assert.deepEqual(entries[0].value, [result.text]);
    assert.deepEqual([result.bytes, result.tensors, result.warnings], [fs.statSync(file).size, 15, []]);
    assert.ok(activities.has('calibrating'));
    assert.deepEqual(fs.readdirSync(process.env.TMPDIR), []);
    await toFolder(tied, { type: 'mlx-4bit', imatrix: file, threads: 1 });
  });

  test('a small GGUF with a head is run where it lies, and a quantized folder is not widened past Q8_0', async () => {
    const { file } = await toGguf(toyLlama(), { type: 'q4_0', threads: 1 });
    const { result, call } = await calibrate(file);
    assert.deepEqual([call.model, result.temporaryBytes], [file, 0]);
    const { folder } = await toFolder(toyLlama(), { type: 'mlx-3bit', threads: 1 });
    assert.ok(!(await calibrate(folder)).call.tensors.some(({ dtype }) => /F16/.test(dtype)));
  });

  test('a template that refuses a system turn gets it merged, and one that always fails is warned of', async () => {
    const strict = `{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}${TURNS}`;
    assert.match((await calibrate(chatting(strict))).call.text, /<user>You are a helpful assistant[^<]*Why does bread/);
    const { result, call } = await calibrate(chatting("{{ raise_exception('no') }}"));
    assert.deepEqual(warningCodes(result), ['bad-chat-template']);
    assert.match(call.text, /^user: Why does bread/m);
  });

  test("reads the user's conversations as people save them", async () => {
    const line = JSON.stringify({ messages: [{ role: 'user', content: 'word '.repeat(500) }] });
    const text = scratchFile('chats.JSONL', `\ufeff${line}\r\n\r\n{"text": "plain"}\r\n${line}\r\n`);
    assert.match((await calibrate(tied, { text })).call.text, /^<user>word .*<\/>\nplain\n<user>word /);
    const damaged = scratchFile('chats.jsonl', `${line}\n${line}\n{"prompt": 1}`);
    await refuses(calibrate(tied, { text: damaged }), 'bad-json', /chats\.jsonl line 3 is neither/);
  });

  test('names the experts that the text never reached', async () => {
    process.env.IMATRIX_UNREACHED = '[0, 2]';
    const { result } = await calibrate(toyExperts());
    assert.deepEqual(result.unreachedExperts[1], { layer: 1, experts: [0, 2] });
    assert.match(result.warnings[0].message, /never reached \d+ experts \(0 and 2 in layer 0; 0 and 2 in layer 1/);
  });

  test('what is wrong is refused before anything is staged, and a dry run stages nothing', async () => {
    const output = scratchPath('imatrix.gguf');
    const run = (options, source = tied, file = output) => imatrix(source, file, { ...OPTIONS, ...options });
    await refuses(run({ llamaCpp: scratchFolder() }), 'llama-cpp-missing', /llama-imatrix/, /brew install/);
    await refuses(run({ text: scratchFile('short.txt', 'Hello.') }), 'usage', /short\.txt is too short/);
    await refuses(run({}, modelOf(readVector('bert'))), 'unsupported', /not a model that predicts text/);
    await refuses(run({}, tied, scratchFile('taken.gguf', 'mine')), 'destination-exists');
    await refuses(run({}, tied, scratchPath('imatrix.dat')), 'usage', /\.gguf/);
    assert.ok((await run({ dryRun: true })).temporaryBytes > 0);
    assertNothingWritten(output);
    assert.ok(!fs.existsSync(process.env.IMATRIX_CALL));
  });
});

describe('eval', async () => {
  const gguf = await toGguf(tied, { type: 'q4_0', threads: 1 });
  const mlx = await toFolder(tied, { type: 'mlx-4bit-g32', threads: 1 });
  const calls = () =>
    fs
      .readFileSync(process.env.PERPLEXITY_CALLS, 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));

  test('runs llama-perplexity again if its last lines are lost, and never gives half its figures', async (context) => {
    context.after(() => delete process.env.PERPLEXITY_FAULT);
    process.env.PERPLEXITY_FAULT = 'cut-once';
    const { models } = await evaluate(gguf.file, [gguf.file], OPTIONS);
    assert.deepEqual([models[0].sameTop.value, calls().length], [0.875, 3]);
    process.env.PERPLEXITY_FAULT = 'cut';
    await refuses(evaluate(gguf.file, [gguf.file], OPTIONS), 'llama-cpp-failed', /ended without its figures/);
  });

  test('runs the reference once, a GGUF where it lies, and a folder decoded', async () => {
    const { reference, models, tokens } = await evaluate(tied, [gguf.file, mlx.folder], OPTIONS);
    const [first, second, third] = calls();
    assert.deepEqual(
      calls().map(({ text }) => text !== undefined),
      [true, false, false],
    );
    assert.match(first.text, /^The lighthouse/);
    assert.equal(second.model, gguf.file);
    assert.deepEqual(new Set(third.types), new Set(['BF16', 'F32']));

    assert.deepEqual([tokens, reference.perplexity], [254, { value: 8, error: 0.5 }]);
    assert.deepEqual(
      models.map(({ bitsPerWeight }) => bitsPerWeight),
      [gguf.bitsPerWeight, mlx.bitsPerWeight],
    );
    const { name, bytes, bitsPerWeight, ...quality } = models[0];
    assert.deepEqual([name, bytes], [gguf.file, gguf.bytes]);
    assert.deepEqual(quality, {
      divergence: { value: 0.015, error: 0.0001 },
      divergence99: 0.25,
      sameTop: { value: 0.875, error: 0.02 },
      perplexity: { value: 9, error: 0.75 },
    });
    assert.deepEqual(fs.readdirSync(process.env.TMPDIR), []);
  });

  test('prints a table, and draws a page', async () => {
    const { data, stdout } = await pageOf(['eval', tied, gguf.file, '--llama-cpp', llamaCpp, '--threads', '1']);
    assert.match(stdout, /0\.0150 ± 0\.0001 +0\.250 +87\.5 ± 2\.0% +9\.00 ± 0\.75/);
    assert.deepEqual(data.curve.marks, [{ name: gguf.file, bytes: gguf.bytes, error: 0.015 }]);
    assert.equal(data.tables[0].rows.length, 2);
  });

  test('what is wrong is refused before a model is run', async () => {
    const run = (models, options) => evaluate(tied, models, { ...OPTIONS, ...options });
    await refuses(run([gguf.file, toyLlama({ config: { vocab_size: 320 } })]), 'usage', /320 tokens/, /one vocabulary/);
    await refuses(run([gguf.file, scratchPath('absent.gguf')]), 'not-found');
    await refuses(run([gguf.file], { text: scratchFile('short.txt', 'Hello.') }), 'usage', /too short/);
    await refuses(run([gguf.file], { chunks: 1 }), 'usage', /--chunks/);
    await refuses(run([gguf.file], { llamaCpp: scratchFolder() }), 'llama-cpp-missing', /llama-perplexity/);
    await refuses(run(gguf.file), 'usage', /list of models/);
    assert.equal(fs.readFileSync(process.env.PERPLEXITY_CALLS, 'utf8'), '');
  });
});
