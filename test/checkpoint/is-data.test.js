// "A checkpoint is data", clause by clause. Each section names the tests elsewhere that go further.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { cast, convert, getMetadata, inspect } from '../../dist/index.js';
import { writeSafetensors } from '../../examples/sample/safetensors.js';
import { refuses } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { ggufWith, stringEntry } from '../support/gguf.js';
import { hubForTest } from '../support/hub-server.js';
import { jsonIn } from '../support/mlx.js';
import { floatTensor, safetensorsWith, toGguf, toyLlama } from '../support/models.js';
import { pageOf } from '../support/page.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { dictionary, pickle, tensor, text, tuple, writeZip, zipOf } from '../support/torch.js';

const ONE_THREAD = { threads: 1 };
const weight = tensor({ shape: [1] });
const namesIn = ({ files }) => files.flatMap(({ tensors }) => tensors.map(({ name }) => name));

// torch.test.js reads such a pickle that PyTorch itself wrote.
test('no pickle is executed, by any of its ways to call', async () => {
  const marker = scratchPath('ran');
  const argument = text(marker);
  const calls = {
    reduce: ['cos\nmkdir\n', tuple([argument]), 'R'],
    stackGlobal: [text('os'), text('mkdir'), '\x93', tuple([argument]), 'R'],
    instance: ['(', argument, 'ios\nmkdir\n'],
    object: ['(cos\nmkdir\n', argument, 'o'],
    newObject: ['cos\nmkdir\n', tuple([argument]), '\x81'],
  };
  for (const [way, pieces] of Object.entries(calls)) {
    const hook = Buffer.concat(pieces.map((piece) => Buffer.from(piece, 'latin1')));
    const inspection = await inspect(zipOf(pickle(dictionary({ w: weight, hook })), { 0: Buffer.alloc(4) }));
    assert.deepEqual(namesIn(inspection), ['w'], way);
    assert.match(inspection.warnings[0].message, /hook \(os\.mkdir\)/, way);
  }
  assert.equal(fs.existsSync(marker), false);
});

test("a repository's code and templates are copied, and not run", async () => {
  const marker = scratchPath('ran');
  const autoMap = { AutoConfig: 'custom.Config', AutoModelForCausalLM: 'custom.Model' };
  const folder = toyLlama({ config: { hidden_size: 64 }, written: { auto_map: autoMap } });
  const code = {
    'custom.py': `open(${JSON.stringify(marker)}, "w")`,
    'index.js': `require("fs").writeFileSync(${JSON.stringify(marker)}, "")`,
    'chat_template.jinja': '{{ 6 * 7 }}',
  };
  for (const [name, content] of Object.entries(code)) fs.writeFileSync(path.join(folder, name), content);
  const copy = scratchPath('copy');
  await cast(folder, copy, ONE_THREAD);
  for (const [name, content] of Object.entries(code))
    assert.equal(fs.readFileSync(path.join(copy, name), 'utf8'), content);
  assert.deepEqual(jsonIn(copy, 'config.json').auto_map, autoMap);
  const { file } = await toGguf(folder, ONE_THREAD);
  assert.equal((await getMetadata(file, ['tokenizer.chat_template'])).entries[0].value, '{{ 6 * 7 }}');
  assert.equal(fs.existsSync(marker), false);
});

// checkpoint.test.js has more spellings, fuzz/parsers.test.js random ones, and remote-hub.test.js the Hub's listings.
describe('names cannot leave the folder', () => {
  function folderBeside(name, write) {
    const parent = scratchFolder();
    write(path.join(parent, name));
    fs.mkdirSync(path.join(parent, 'model'));
    return path.join(parent, 'model');
  }

  test('in either kind of index', async () => {
    const writers = {
      'model.safetensors': (file) => writeSafetensors(file, [floatTensor('w', [1], [1])]),
      'pytorch_model.bin': (file) => writeZip(file, pickle(dictionary({ w: weight })), { 0: Buffer.alloc(4) }),
    };
    for (const [name, write] of Object.entries(writers)) {
      const folder = folderBeside(name, write);
      fs.writeFileSync(path.join(folder, `${name}.index.json`), JSON.stringify({ weight_map: { w: `../${name}` } }));
      await refuses(inspect(folder), 'bad-index', /not a file within its folder/);
    }
  });

  test('in an archive, whose storages are looked for in it alone', async () => {
    const folder = folderBeside('outside', (file) => fs.writeFileSync(file, 'four'));
    const file = path.join(folder, 'model.pt');
    for (const key of ['../outside', '../../../outside']) {
      writeZip(file, pickle(dictionary({ w: tensor({ key, shape: [1] }) })));
      await refuses(inspect(file), 'bad-header', /lacks storage/);
    }
  });

  test("in an archive's entries and a tensor's name, which never become files", async () => {
    const [parent, key] = [scratchFolder(), '../../escaped'];
    const file = writeZip(path.join(parent, 'model.pt'), pickle(dictionary({ '../w': tensor({ key, shape: [1] }) })), {
      [key]: Buffer.alloc(4),
    });
    assert.deepEqual(namesIn(await convert(file, path.join(parent, 'out'), ONE_THREAD)), ['../w']);
    assert.deepEqual(fs.readdirSync(parent).sort(), ['model.pt', 'out']);
    assert.deepEqual(fs.readdirSync(path.join(parent, 'out')).sort(), [
      'model.safetensors',
      'model.safetensors.index.json',
      'weightsmith.receipt.json',
    ]);
  });
});

// remote-hub.test.js adds listings that lead to another host, and plain URLs.
test("the token goes to the Hub's host only, and into nothing that is written", async (context) => {
  const files = { 'model.safetensors': fs.readFileSync(safetensorsWith([floatTensor('w', [1], [1])])) };
  const { hub } = await hubForTest(context, files, { access: 'private' });
  process.env.HF_TOKEN = hub.token;
  const output = scratchPath('out');
  const result = await convert('hf://acme/tiny', output, ONE_THREAD);
  const sent = new Set(
    hub.requests.map((request) => `${request.server} ${JSON.stringify(request).includes(hub.token)}`),
  );
  assert.deepEqual([...sent].sort(), ['cdn false', 'hub true']);
  const written = fs.readdirSync(output).map((name) => fs.readFileSync(path.join(output, name), 'latin1'));
  assert.ok(![JSON.stringify(result), ...written].join().includes(hub.token));
});

// slurm.test.js does the same for the shell scripts of --slurm.
describe('names stay text in a terminal', () => {
  const NAME = 'a\u001b[2J\u009b\u202e\rb';
  const SPELLED = /a\\u001b\[2J\\u009b\\u202e/;
  const floats = safetensorsWith([floatTensor(NAME, [1], [NaN])]);
  const bf16 = path.dirname(safetensorsWith([floatTensor(NAME, [1], [1], 'BF16')]));
  const unrelated = safetensorsWith([floatTensor('other', [3], [1, 2, 3], 'BF16')]);
  const gguf = ggufWith({
    entries: [stringEntry('general.architecture', NAME), stringEntry('general.name', NAME), stringEntry(NAME, NAME)],
    tensors: [floatTensor(`${NAME}.weight`, [2, 32], Array(64).fill(1))],
  });
  const strange = toyLlama({ config: { hidden_size: 64 }, written: { model_type: NAME } });
  const out = (name) => scratchPath(name);
  /** What each shows, its words, and the stream that must hold the name. */
  const CASES = [
    ['a report', ['inspect', gguf], 'stdout'],
    ['a list of tensors', ['inspect', floats, '--tensors'], 'stdout'],
    ['JSON', ['inspect', floats, '--json'], 'stdout'],
    ['a plan', ['convert', floats, out('out'), '--dry-run'], 'stdout'],
    ['an error from a run', ['convert', floats, out('out'), '--type', 'f16', '--threads', '1'], 'stderr'],
    ['a warning', ['quantize', '--dry-run', gguf, out('out.gguf'), 'q4_k_m'], 'stderr'],
    ['a plan', ['cast', bf16, out('out'), '--dry-run'], 'stdout'],
    ['an error, as JSON too', ['pack', strange, out('out'), '--json'], 'stdout'],
    ['a table', ['meta', gguf, 'get'], 'stdout'],
    ['one value', ['meta', gguf, 'get', 'general.name'], 'stdout'],
    ['a fault', ['audit', floats, '--against', unrelated], 'stdout'],
    ['a difference', ['diff', floats, unrelated, '--threads', '1'], 'stdout'],
    ['a finding', ['verify', floats, '--threads', '1'], 'stdout'],
    ['an error', ['join', out(NAME)], 'stderr'],
  ];

  for (const [shown, words, stream] of CASES) {
    test(`${words[0]}: ${shown}`, async () => {
      const ended = await commandLine(words);
      assert.match(ended[stream], SPELLED);
      assert.doesNotMatch((ended.stdout + ended.stderr).replaceAll('\n', ''), /[\p{Cc}\p{Bidi_Control}]/u);
    });
  }
});

// conformance/page.test.js opens such a page in a browser.
test('names stay text in a page', async () => {
  const name = '</script><!--<img src=x>';
  const gguf = ggufWith({
    entries: [stringEntry('general.architecture', name), stringEntry('general.name', `${name}\u202e`)],
    tensors: [floatTensor(name, [1, 1], [1])],
  });
  const { html, data } = await pageOf(['inspect', gguf]);
  assert.equal(data.tensors[0].name, name);
  assert.equal(new Map(data.facts).get('Name'), `${name}\\u202e`);
  assert.doesNotMatch(html, /<img|\p{Bidi_Control}/u);
});
