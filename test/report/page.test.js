// What a page holds, and where it may be written. conformance/page.test.js opens pages in a browser.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { openPage } from '../../dist/cli/console.js';
import { convert, diff, editMetadata } from '../../dist/index.js';
import { pageData } from '../../dist/report/page/contents.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { floatTensor, safetensorsWith, toGguf, toyLlama } from '../support/models.js';
import { pageOf } from '../support/page.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';

const model = toyLlama();
const quantized = await toGguf(model, { type: 'q4_k_m', threads: 1 });
const receiptErrors = new Map(quantized.receipt.files[0].tensors.map((each) => [each.name, each.relativeError]));

const errorsOf = ({ tensors }) => new Map(tensors.map(({ name, error }) => [name, error]));
const valuesOf = ({ rows }, role) => rows.find((row) => row.role === role).cells.map((cell) => cell?.value);

async function inspected(source) {
  const { data, stdout } = await pageOf(['inspect', source, '--json']);
  return { ...data, warnings: JSON.parse(stdout).warnings };
}

function copyOfQuantized() {
  const folder = scratchFolder();
  fs.cpSync(path.dirname(quantized.file), folder, { recursive: true });
  return path.join(folder, 'out.gguf');
}

describe('a model and its receipt', () => {
  test("give the types' bits and the receipt's errors, and leave stdout as it is", async () => {
    const { data, stdout, stderr } = await pageOf(['inspect', quantized.file, '--json']);
    assert.equal(JSON.parse(stdout).architecture, 'llama');
    assert.match(stderr, /^Wrote .*page\.html\.\n$/);
    assert.deepEqual(errorsOf(data), receiptErrors);
    const [bits, errors] = data.heatMaps;
    assert.deepEqual(valuesOf(bits, 'attn_q'), [4.5, 4.5]);
    assert.deepEqual(
      valuesOf(errors, 'ffn_up'),
      [0, 1].map((layer) => receiptErrors.get(`blk.${layer}.ffn_up.weight`)),
    );
  });

  test('keep those errors through an edit of the metadata', async () => {
    const file = copyOfQuantized();
    await editMetadata(file, [{ set: 'general.name', value: 'x'.repeat(500) }], { threads: 1 });
    assert.deepEqual(errorsOf(await inspected(file)), receiptErrors);
  });

  test('give no errors, with a warning, if the receipt is of another file or damaged', async () => {
    const file = copyOfQuantized();
    const receipt = fs.readFileSync(`${file}.receipt.json`, 'utf8');
    for (const [text, code] of [
      [receipt.replace('"dtype": "Q4_K"', '"dtype": "Q4_0"'), 'stale-receipt'],
      ['{}', 'bad-receipt'],
    ]) {
      fs.writeFileSync(`${file}.receipt.json`, text);
      const page = await inspected(file);
      assert.deepEqual(warningCodes(page), [code]);
      assert.equal(page.heatMaps.length, 1);
    }
  });

  test("count MLX's three tensors as one weight, which the receipt alone cannot", async () => {
    const folder = scratchPath('mlx');
    await convert(model, folder, { type: 'mlx-4bit', threads: 1 });
    const shown = () => inspected(path.join(folder, 'weightsmith.receipt.json'));
    for (const { heatMaps } of [await inspected(folder), await shown()]) {
      assert.deepEqual(valuesOf(heatMaps[0], 'mlp.up_proj'), [4.5, 4.5]);
      assert.ok(valuesOf(heatMaps[1], 'mlp.up_proj').every((error) => error > 0.05));
    }
    fs.rmSync(path.join(folder, 'model.safetensors'));
    assert.match(new Map((await shown()).facts).get('Counts'), /stored numbers/);
  });

  test('a receipt needs --html, and no model', async () => {
    const file = copyOfQuantized();
    fs.rmSync(file);
    const { data, stdout } = await pageOf(['inspect', `${file}.receipt.json`, '--json']);
    assert.deepEqual(errorsOf(data), receiptErrors);
    assert.equal(JSON.parse(stdout).format, 'weightsmith-receipt');
    assert.match((await commandLine(['inspect', `${file}.receipt.json`])).stderr, /\[usage\].*--html FILE/);
  });
});

test("a comparison gives its errors and B's bits, under A's names", async () => {
  const { data } = await pageOf(['diff', model, quantized.file, '--threads', '1']);
  const { weights } = await diff(model, quantized.file, { threads: 1 });
  assert.deepEqual(errorsOf(data), new Map(weights.map(({ name, relativeError }) => [name, relativeError])));
  assert.deepEqual(valuesOf(data.heatMaps[0], 'self_attn.q_proj'), [4.5, 4.5]);
});

test('a fit gives its curve and its errors, and a dry run no page', async () => {
  const words = ['fit', model, '--bpw', '5', '--types', 'q4_0,q8_0', '--json', '--threads', '1'];
  const { data, stdout } = await pageOf(words);
  const { bytes, cost, curve, presets, tensors } = JSON.parse(stdout);
  assert.deepEqual(data.curve.best.chosen, { bytes, error: cost, name: 'this fit' });
  assert.deepEqual(data.curve.best.points[0], { bytes: curve[0].bytes, error: curve[0].cost });
  assert.deepEqual(data.curve.marks[0], { bytes: presets[0].bytes, error: presets[0].cost, name: presets[0].name });
  const { name, error } = tensors.find(({ type }) => type === 'q4_0');
  assert.equal(errorsOf(data).get(name), Math.sqrt(error));

  const html = scratchPath('page.html');
  assert.equal(await openPage({ html, dryRun: true }, []), undefined);
  await refuses(openPage({ html }, [model, html]), 'destination-is-source');
});

describe('the heat maps', () => {
  const matrix = (name, more) => ({ name, type: 'F32', shape: [2, 2], parameters: 4, bytes: 16, ...more });
  const mapsOf = (tensors) => pageData({ tensors, errorCaption: '' }).heatMaps;

  test('gather experts, keep a second stack apart, and show a vector only for its error', () => {
    const [bits, errors] = mapsOf([
      matrix('layers.2.experts.0.up.weight', { bytes: 1, error: 0.3 }),
      matrix('layers.2.experts.1.up.weight', { bytes: 3, error: 0.1 }),
      matrix('layers.10.experts.0.up.weight'),
      matrix('layers.10.norm.weight', { shape: [4], isFault: true }),
      matrix('layers.10.gate.bias', { shape: [4], error: 0 }),
      matrix('visual.2.up.weight'),
      matrix('head.weight'),
    ]);
    assert.deepEqual(bits.layers, [2, 10]);
    assert.deepEqual(
      bits.rows.map(({ role }) => role),
      ['experts.*.up', 'visual.*.up', 'head'],
    );
    assert.deepEqual(valuesOf(bits, 'experts.*.up'), [4, 32]);
    assert.deepEqual(
      errors.rows.map(({ role }) => role),
      ['experts.*.up', 'norm'],
    );
    assert.deepEqual(valuesOf(errors, 'experts.*.up'), [0.3, undefined]);
  });

  test('are bounded, and say what they leave out', () => {
    const roles = Array.from({ length: 50 }, (_, index) => matrix(`role${index}`));
    const layers = Array.from({ length: 200 }, (_, index) => matrix(`layers.${index}.up`));
    const [bits] = mapsOf([...roles, ...layers]);
    assert.deepEqual([bits.rows.length, bits.layers.length], [48, 160]);
    assert.match(bits.caption, /3 smaller roles and 40 later layers/);
  });
});

describe("the page's file", () => {
  const write = async (html, title, others = []) =>
    (await openPage({ html, quiet: true }, others)).write({ title, tensors: [] });

  test('replaces a page, also one with other line ends, and leaves nothing else', async () => {
    const file = path.join(scratchPath('new folder'), 'page.html');
    await write(file, 'the first');
    fs.writeFileSync(file, `\ufeff${fs.readFileSync(file, 'utf8').replaceAll('\n', '\r\n')}`);
    await write(file, 'the second');
    assert.match(fs.readFileSync(file, 'utf8'), /"title":"the second"/);
    assert.deepEqual(fs.readdirSync(path.dirname(file)), ['page.html']);
  });

  test('replaces nothing else, even what appears while the job runs', async () => {
    const [own, foreign] = [scratchPath('page.html'), scratchPath('index.html')];
    await write(own, '');
    await refuses(write(own, '', [own]), 'destination-is-source');
    const page = await openPage({ html: foreign }, []);
    fs.writeFileSync(foreign, '<!doctype html>');
    await refuses(async () => page.write({ tensors: [] }), 'destination-exists', /not a page that weightsmith wrote/);
    for (const taken of [quantized.file, path.join(model, 'config.json'), model])
      await refuses(write(taken, ''), 'destination-exists');
    for (const name of ['other.safetensors', 'adapter_config.json', 'https://example.invalid/page.html'])
      await refuses(write(name.includes(':') ? name : path.join(model, name), ''), 'usage');
  });

  test('is not the source, which stays whole', async () => {
    const source = safetensorsWith([floatTensor('w', [1], [1])]);
    const before = fs.readFileSync(source);
    const { status, stderr } = await commandLine(['inspect', source, '--html', source]);
    assert.deepEqual([status, fs.readFileSync(source)], [2, before]);
    assert.match(stderr, /destination-is-source/);
  });
});
