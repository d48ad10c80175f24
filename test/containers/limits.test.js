// The limits of docs/reference/limits.md.
// Those of PyTorch files and adapters are in torch-faults.test.js and lora-faults.test.js.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { collectWeights } from '../../dist/checkpoint/choose-files.js';
import { matchRules } from '../../dist/checkpoint/matching.js';
import { readHeaders } from '../../dist/checkpoint/shards.js';
import { convert, inspect } from '../../dist/index.js';
import { checkDestination, destinationAt, previousReceipt } from '../../dist/io/output/destination.js';
import { tensor } from '../../dist/models/shared/rules.js';
import { checkPlanLimits } from '../../dist/plan/plan.js';
import { assignRules } from '../../dist/recipes/assign.js';
import { parseRules } from '../../dist/recipes/rules.js';
import { parseJsonObject } from '../../dist/text/json.js';
import { formatDocument, parseDocument } from '../../dist/text/json-document.js';
import { llamaConfig, llamaShapes, writeTokenizer } from '../../examples/sample/model.js';
import { writeJson } from '../../examples/sample/safetensors.js';
import { refuses } from '../support/command.js';
import { fileWith, ggufWith, string, u32, u32Entry, u64 } from '../support/gguf.js';
import { folderWith } from '../support/hub-server.js';
import { recipeFile } from '../support/mlx.js';
import { floatTensor, safetensorsWith } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { writeSparseShards } from '../support/sparse.js';

const MILLION = 1_000_000;
const past = (job, pattern) => refuses(job, 'limit-exceeded', pattern);
const parse = async (text) => parseJsonObject(Buffer.from(text), 'sample');
const scalar = (name, axes = 1) => floatTensor(name, Array(axes).fill(1), [1]);
const withHeader = (text) => fileWith(Buffer.concat([u64(text.length), Buffer.from(text)]));
const planGguf = (source, options) => convert(source, scratchPath('out.gguf'), { ...options, dryRun: true });

function grown(file, bytes) {
  fs.truncateSync(file, bytes);
  return file;
}

describe('JSON', () => {
  const nested = (depth) => `{"a":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}}`;
  const list = (length) => `[${'0,'.repeat(length - 1)}0]`;

  test('size', () => past(inspect(grown(fileWith('{"weight_map":{'), 100 * MILLION + 1)), /100000000/));
  test('entries', () => past(parse(`{"a":${list(2 * MILLION + 1)}}`), /2,000,000 entries/));
  test('values', () => past(parse(`{"a":[${Array(8).fill(list(2 * MILLION))}]}`), /16,000,000 JSON values/));

  test('nesting, in a header too, but not within strings', async () => {
    await parse(nested(100));
    await parse(`{"a":"\\"${'['.repeat(200)}"}`);
    await past(parse(nested(101)), /100 levels/);
    await past(inspect(withHeader(nested(MILLION))), /100 levels/);
  });

  test('a receipt may hold those of hundreds of edits', async () => {
    const file = fileWith('model');
    const receiptAfter = async (edits) => {
      fs.writeFileSync(`${file}.receipt.json`, nested(edits));
      return previousReceipt({ ...destinationAt(file, 'file'), editsSource: true });
    };
    assert.ok(await receiptAfter(1000));
    await past(receiptAfter(1001), /1,000 levels/);
  });

  test('a string may have millions of escapes', () => {
    const literal = `"${'\\n'.repeat(10 * MILLION)}"`;
    assert.ok(formatDocument(parseDocument(`{"a":${literal}}`, 'sample').get('a'), { indent: 0 }) === literal);
  });

  test('NaN is a value, and not a key', async () => {
    assert.deepEqual(await parse('{"NaN":[NaN,-Infinity]}'), { NaN: [NaN, -Infinity] });
    await refuses(parse('{NaN :1}'), 'bad-json');
  });
});

describe('headers', () => {
  const ggufCounting = (tensors, keys, ...rest) =>
    grown(fileWith(Buffer.concat([Buffer.from('GGUF'), u32(3), u64(tensors), u64(keys), ...rest])), 50 * MILLION);
  const nested = (depth) =>
    Buffer.concat([string('k'), u32(9), ...Array(depth - 1).fill(Buffer.concat([u32(9), u64(1)])), u32(0), u64(0)]);
  const packWith = (name, shape) => {
    const manifest = { tensors: { [name]: { offset: 0, size: 4, shape, dtype: 'F32' } }, config: {} };
    return folderWith({ 'model_weights.json': JSON.stringify(manifest), 'model_weights.bin': 'four' });
  };

  test('tensors in a file', async () => {
    await past(inspect(withHeader(`{${'"a":0,'.repeat(MILLION + 1)}"a":0}`)), /1,000,000 tensors/);
    await past(inspect(ggufCounting(MILLION + 1, 0)), /1,000,000 tensors/);
    await past(
      inspect(fileWith(JSON.stringify({ weight_map: { ...Array(MILLION + 1).fill(0) } }))),
      /1,000,000 tensors/,
    );
  });

  test('axes', async () => {
    await inspect(safetensorsWith([scalar('w', 32)]));
    await inspect(ggufWith({ tensors: [scalar('w', 8)] }));
    await past(inspect(safetensorsWith([scalar('w', 33)])), /32 axes, in tensor w/);
    await past(inspect(packWith('w', Array(33).fill(1))), /32 axes, in tensor w/);
    await past(inspect(ggufWith({ tensors: [scalar('w', 9)] })), /8 axes, in tensor w/);
  });

  test('names', async () => {
    const name = 'n'.repeat(4097);
    await inspect(safetensorsWith([scalar(name.slice(1))]));
    const ggufs = [ggufWith({ tensors: [scalar(name)] }), ggufWith({ entries: [u32Entry(name, 1)] })];
    for (const source of [safetensorsWith([scalar(name)]), packWith(name, [1]), ...ggufs]) {
      await past(inspect(source), /4,096 characters in a name, at n{40}…/);
    }
  });

  test("GGUF's metadata", async () => {
    await inspect(ggufWith({ entries: [nested(16)] }));
    await past(inspect(ggufWith({ entries: [nested(17)] })), /16 levels of nesting, at key k/);
    await past(inspect(ggufCounting(0, 100_001)), /100,000 metadata keys/);
    await past(
      inspect(ggufCounting(0, 1, string('k'), u32(9), u32(0), u64(16 * MILLION))),
      /16,000,000 metadata values/,
    );
    await past(
      inspect(ggufWith({ entries: [u32Entry('general.alignment', 2 ** 25)] })),
      /16,777,216 bytes of alignment/,
    );
  });
});

// Reading a million real tensors takes seconds, so the checks that count them are handed lists of that length.
describe('models', () => {
  const entry = { name: 'w', shape: [1] };
  const half = { name: 'half', tensors: Array(MILLION / 2).fill(entry), header: [] };
  const one = { name: 'one', tensors: [entry], header: [] };

  test('tensors in all files, of which the rest are left unread', async () => {
    let reads = 0;
    const read = async () => ({ ...half, place: reads++ });
    await readHeaders([{}, {}], read);
    await past(readHeaders(Array(100).fill({ location: 'shard' }), read), /1,000,000 tensors/);
    assert.ok(reads < 20);
    await past(async () => collectWeights({ location: 'model' }, [half, half, one]), /1,000,000 tensors/);
  });

  test('tensors that a config calls for', () => {
    const rules = Array(4096).fill({ ...tensor('expert', 'e.*', 'e', [1]), experts: 4096 });
    const checkpoint = { dialect: 'hf', folder: { location: 'model' }, files: [], weights: new Map() };
    return past(async () => matchRules(checkpoint, rules, (name) => name === 'e.0'), /config of model.*1,000,000/);
  });

  test('shards', () => past(inspect(folderWith({ 'model-00001-of-65536.safetensors': '' })), /65,535 shards/));

  test('tokens', () => {
    const folder = scratchFolder();
    const config = llamaConfig({ vocab_size: 2 * MILLION + 1, hidden_size: 8, num_hidden_layers: 1 });
    writeJson(folder, 'config.json', config);
    writeTokenizer(folder);
    writeSparseShards(folder, llamaShapes(config), 1);
    return past(planGguf(folder), /2,000,000 tokens/);
  });

  test('an output that could not be read back', async () => {
    const check = async (...files) => checkPlanLimits({ files: files.flat() }, 'out');
    await check(half, half);
    await past(check(half, half, one), /output for out.*1,000,000 tensors/);
    await past(check(Array(65_536).fill(one)), /65,535 shards.*Raise --max-shard-size/);
    await past(check({ ...one, header: { length: 100 * MILLION + 1 } }), /100,000,000 bytes of header/);
    await past(check({ ...one, tensors: [{ ...entry, name: 'w'.repeat(4097) }] }), /4,096 characters in a name/);
    await past(check({ ...one, tensors: [{ ...entry, shape: Array(33).fill(1) }] }), /32 axes, in tensor w/);
    const index = { name: 'model.safetensors.index.json', tensors: [], header: { length: 100 * MILLION + 1 } };
    await past(check(index), /index\.json for out is past the limit of 100,000,000 bytes/);
    await check({ ...index, name: 'weightsmith.audit.json', isRecord: true });
  });

  test('sources are looked at once, however many destinations exist', (context) => {
    const sources = [{ location: fileWith('source'), descriptor: 0 }];
    const destinations = ['a', 'b', 'c'].map((name) => destinationAt(fileWith(name), 'file'));
    const { mock } = context.mock.method(fs, 'realpathSync');
    const callsAfter = destinations.map((destination) => {
      checkDestination(destination, sources, true);
      return mock.callCount();
    });
    assert.deepEqual(callsAfter, [2, 2, 2]);
  });
});

describe('recipes and importance matrices', () => {
  const source = ggufWith({ tensors: [floatTensor('w.weight', [1, 32], Array(32).fill(1))] });

  test("a rule's length", () => past(planGguf(source, { recipe: recipeFile(`${'w'.repeat(4093)}=f16`) }), /4096/));
  test("a recipe's lines and rules", async () => {
    await past(parseRules('\n'.repeat(2 * MILLION), 'search', 'recipe'), /2,000,000 lines/);
    await past(parseRules('a '.repeat(MILLION + 1), 'search', 'recipe'), /1,000,000 rules/);
  });
  test("a matrix's entries", () =>
    past(planGguf(source, { type: 'q4_0', imatrix: grown(fileWith(u32(MILLION + 1)), 50 * MILLION) }), /1,000,000/));

  test('rules with exact names are looked up, and do not count as patterns', async () => {
    const names = Array.from({ length: 20_001 }, (_, index) => `W${index}`);
    const text = ['w7=f32', ...names.map((name) => `^${name}$=f16`), '^w8$=f32', 'w9=f32'].join('\n');
    const parsed = await parseRules(text, 'segments', 'recipe');
    let attempts = 0;
    const rules = parsed.map((rule) => ({ ...rule, matches: (name) => ++attempts && rule.matches(name) }));
    const { ruleOf, warnings } = assignRules({ reading: 'segments', rules }, names);
    assert.deepEqual(
      ['W7', 'W8', 'W9', 'W20000'].map((name) => ruleOf.get(name).type),
      ['F32', 'F16', 'F16', 'F16'],
    );
    assert.deepEqual(
      warnings.map(({ code }) => code),
      Array(3).fill('shadowed-rule'),
    );
    assert.ok(attempts < 2 * names.length, `${attempts} attempts`);
  });
});
