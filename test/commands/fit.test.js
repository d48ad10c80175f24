import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { describe, test } from 'node:test';
import { convert, fit, join, readValues, verify } from '../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { startHub } from '../support/hub-server.js';
import { datMatrix, ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { outputHashes, stopAt } from '../support/long-jobs.js';
import { recipeFile, toFolder, toyExperts } from '../support/mlx.js';
import { fileHash, startingWith, toGguf, toyGpt2, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { assertSound } from '../support/verify.js';

process.env.XDG_CACHE_HOME = scratchFolder();

const ONE = { threads: 1 };
const ONE_LAYER = { num_hidden_layers: 1 };
/** Its down matrix has rows that do not fit blocks of 256. */
const llama = toyLlama({ config: { ...ONE_LAYER, intermediate_size: 96 } });

/** Quicker to plan, as it needs no thread for the tokenizer. */
const { file: gguf } = await toGguf(llama, ONE);

const planOf = (source, name, options) => convert(source, scratchPath(name), { ...options, dryRun: true });
const tensorsOf = ({ files }) => files.flatMap((file) => file.tensors);
const byName = (tensors, key) => Object.fromEntries(tensors.map((tensor) => [tensor.name, tensor[key]]));
const entriesFor = async (source) => importanceEntries(tensorsOf(await planOf(source, 'x.gguf')));
const imatrix = ggufMatrix(await entriesFor(gguf));

function bytesAt(location) {
  if (fs.statSync(location).isFile()) return fs.statSync(location).size;
  const names = fs.readdirSync(location).filter((name) => !name.includes('receipt'));
  return names.reduce((sum, name) => sum + bytesAt(path.join(location, name)), 0);
}

function weightedError(before, after, entry) {
  const columns = before.shape.at(-1);
  const matrixValues = columns * before.shape.at(-2);
  let [errors, squares] = [0, 0];
  before.values.forEach((value, index) => {
    const expert = Math.floor(index / matrixValues);
    const weight = entry ? entry.sums[expert * columns + (index % columns)] / entry.counts[expert] : 1;
    errors += weight * (after.values[index] - value) ** 2;
    squares += weight * value ** 2;
  });
  return errors / squares;
}

describe('the errors are those of what convert writes', () => {
  const CASES = [
    ['a Llama', llama, 1e-5],
    ['experts, and columns that are reordered', toyExperts(), 1e-5],
    ['transposed matrices, of which some rows are sampled', toyGpt2({ config: { n_layer: 1 } }), 0.1],
  ];
  for (const [title, source, tolerance] of CASES) {
    test(title, async () => {
      const entries = await entriesFor(source);
      const options = { ...ONE, imatrix: ggufMatrix(entries) };
      const { tensors, recipe } = await fit(source, { ...options, bpw: 32, types: ['q4_0'] });
      const before = await readValues((await toGguf(source, ONE)).file);
      const after = await readValues((await toGguf(source, { ...options, recipe: recipeFile(recipe) })).file);
      const quantized = tensors.filter(({ dtype }) => dtype === 'Q4_0');
      assert.ok(quantized.length >= 5);
      for (const { name, error } of quantized) {
        const entry = entries.find((each) => each.name === name);
        const whole = weightedError(before.get(name), after.get(name), entry);
        assert.ok(Math.abs(error / whole - 1) < tolerance, `${name}: ${error} against ${whole}`);
      }
    });
  }

  test('MLX, weighted by the matrix under its GGUF names', async () => {
    const { tensors } = await fit(llama, { ...ONE, bpw: 32, types: ['MLX-4bit'], imatrix });
    const name = 'model.layers.0.mlp.up_proj.weight';
    const folder = scratchPath('mlx');
    await convert(llama, folder, { ...ONE, type: 'mlx-4bit', imatrix });
    const [before, after] = await Promise.all([llama, folder].map((each) => readValues(each, [name])));
    const entry = (await entriesFor(gguf)).find((each) => each.name === 'blk.0.ffn_up.weight');
    const whole = weightedError(before.get(name), after.get(name), entry);
    assert.ok(Math.abs(byName(tensors, 'error')[name] / whole - 1) < 1e-5);
  });
});

describe('--size counts whole files to the byte', () => {
  for (const [to, name, options] of [
    ['gguf', 'out.gguf', { imatrix }],
    ['mlx', 'out', {}],
  ]) {
    test(to, async () => {
      const [recipe, destination] = ['recipe.txt', name].map(scratchPath);
      const result = await fit(llama, { ...ONE, ...options, to, size: 280_000, output: recipe });
      const written = await convert(llama, destination, { ...ONE, ...options, to, recipe });
      assert.deepEqual([bytesAt(destination), written.bitsPerWeight], [result.bytes, result.bitsPerWeight]);
      assert.ok(result.bytes <= 280_000 && result.bytes > 275_000, `${result.bytes}`);
    });

    test(`${to}: an upgrade is taken if it fits, and not if it is a byte too large`, async () => {
      const [source, types] = to === 'gguf' ? [gguf, ['q4_0', 'q8_0']] : [llama, ['mlx-4bit-g32', 'mlx-8bit-g32']];
      const at = (size) => fit(source, { ...ONE, ...options, types, size });
      const bytesUnder = async (recipe) =>
        (await planOf(source, name, { ...options, recipe: recipeFile(recipe) })).bytes;
      const { recipe } = await at(1e9);
      const rules = recipe.replaceAll(types[1], types[0]).trim().split('\n');
      const upgraded = rules.map((rule, index) => rules.with(index, rule.replace(...types)).join('\n'));
      const cheapest = Math.min(...(await Promise.all(upgraded.map(bytesUnder))));
      assert.equal((await at(cheapest)).bytes, cheapest);
      assert.equal((await at(cheapest - 1)).bytes, await bytesUnder(rules.join('\n')));
    });
  }
});

test('presets have the sizes that convert gives them, and a fit of that size costs no more', async () => {
  const { presets, curve } = await fit(gguf, { ...ONE, bpw: 5, imatrix });
  assert.ok(['q3_k_m', 'q4_k_m', 'q8_0'].every((name) => presets.some((preset) => preset.name === name)));
  for (const { name, bytes, bitsPerWeight, cost } of presets) {
    const plan = await planOf(gguf, 'x.gguf', { type: name, imatrix });
    assert.deepEqual([bytes, bitsPerWeight], [plan.bytes, plan.bitsPerWeight], name);
    assert.ok((await fit(gguf, { size: bytes, imatrix })).cost <= cost, name);
  }
  for (const [index, point] of curve.slice(1).entries()) {
    assert.ok(point.bytes > curve[index].bytes && point.cost < curve[index].cost);
  }
  assert.equal(curve.at(-1).cost, 0);
});

test('a budget of bits is filled even where every error is zero', async () => {
  const zeroed = (tensors) => tensors.map((tensor) => ({ ...tensor, data: new Uint8Array(tensor.data.length) }));
  const source = toyLlama({ config: ONE_LAYER, edit: zeroed });
  const { tensors, parameters, cost } = await fit(source, { ...ONE, bpw: 10.75, types: ['q8_0', 'f16'] });
  const room = (10.75 * parameters) / 8 - tensors.reduce((sum, { bytes }) => sum + bytes, 0);
  const upgrades = tensors.filter(({ type }) => type === 'q8_0').map(({ bytes }) => (bytes * 64) / 34 - bytes);
  assert.ok(cost === 0 && room >= 0 && room < Math.min(...upgrades), `${room} bytes are left`);
});

test('pins hold, and rows get only the types that they fit', async () => {
  const recipe = recipeFile('# Mine.', 'attn_v=q5_1');
  const result = await fit(gguf, { ...ONE, bpw: 16, types: ['Q3_K', 'q4_k'], recipe });
  const types = byName(result.tensors, 'type');
  assert.deepEqual(
    ['attn_v', 'attn_k', 'ffn_down', 'ffn_norm'].map((role) => types[`blk.0.${role}.weight`]),
    ['q5_1', 'q4_k', 'q5_0', 'f32'],
  );
  assert.deepEqual(
    result.tensors.filter(({ pinned }) => pinned).map(({ name }) => name),
    ['blk.0.attn_v.weight'],
  );
  assert.deepEqual(warningCodes(result), ['type-fallback', 'budget-unused']);
  assert.match(result.recipe, /^(\^\S+\$=\w+\n){9}$/);
});

test('the cache serves another budget, and notices other types, another matrix and a changed source', async () => {
  const source = toyLlama({ config: { ...ONE_LAYER, intermediate_size: 32 } });
  const run = (options) => fit(source, { ...ONE, bpw: 9, types: ['q8_0'], ...options });
  const first = await run();
  const second = await run({ bpw: 10, onProgress: () => assert.fail('A weight was read.') });
  assert.deepEqual([first.cached, second.cached, second.tensors], [false, true, first.tensors]);
  assert.equal((await run({ types: ['q8_0', 'q4_0'] })).cached, false);

  const entries = await entriesFor(source);
  const weighted = await run({ imatrix: datMatrix(entries) });
  const other = await run({ imatrix: datMatrix(entries.map((each) => ({ ...each, sums: each.sums.toReversed() }))) });
  assert.notDeepEqual(other.tensors, weighted.tensors);

  const edit = startingWith('lm_head.weight', [50]);
  fs.cpSync(toyLlama({ config: { ...ONE_LAYER, intermediate_size: 32 }, edit }), source, { recursive: true });
  assert.notDeepEqual((await run()).tensors, first.tensors);
});

test('a damaged cache is measured again, and one that cannot be written is a warning', async (context) => {
  const usual = process.env.XDG_CACHE_HOME;
  context.after(() => Object.assign(process.env, { XDG_CACHE_HOME: usual }));
  const run = (cache) => {
    process.env.XDG_CACHE_HOME = cache;
    return fit(gguf, { ...ONE, bpw: 9, types: ['q8_0', 'f16'] });
  };
  const cache = scratchFolder();
  const { tensors } = await run(cache);
  const record = fs.readdirSync(cache, { recursive: true }).find((name) => name.endsWith('errors.json'));
  const file = path.join(cache, record);
  fs.writeFileSync(file, fs.readFileSync(file, 'utf8').replace(/"Q8_0":[^,}]+/, '"Q8_0":"x"'));
  assert.deepEqual((await run(cache)).tensors, tensors);
  assert.deepEqual(warningCodes(await run(file)), ['cache-unwritable']);
});

test('a remote source gives the same result', async (context) => {
  const hub = await startHub(llama);
  context.after(() => hub.close());
  const options = { ...ONE, bpw: 5, imatrix };
  const remote = await fit(`${hub.filesUrl}/`, options);
  assert.deepEqual([remote.cached, remote.tensors], [false, (await fit(llama, options)).tensors]);
});

test('a quantized source needs consent, and keeps its own type at no cost', async () => {
  const { file } = await toGguf(gguf, { ...ONE, type: 'q8_0' });
  await refuses(fit(file, { bpw: 8 }), 'requantize', /--allow-requantize/);
  const { tensors } = await fit(file, { ...ONE, bpw: 8, allowRequantize: true });
  const kept = tensors.filter(({ dtype }) => dtype === 'Q8_0');
  assert.ok(kept.length > 0 && kept.every(({ error }) => error === 0));
});

test('a source that GGUF has no grid for is not said to be decoded', async () => {
  const { folder } = await toFolder(llama, { ...ONE, type: 'mlx-6bit-g32' });
  const result = await fit(folder, { ...ONE, bpw: 8, types: ['q4_0', 'q8_0'], allowRequantize: true });
  assert.deepEqual([result.to, warningCodes(result)], ['gguf', ['requantize']]);
});

test('a budget that is too small names the smallest, which works', async () => {
  for (const [to, source] of Object.entries({ gguf, mlx: llama })) {
    const output = scratchPath('recipe.txt');
    const error = await fit(source, { to, size: 1000, output }).catch((caught) => caught);
    assert.equal(error.code, 'budget-too-small');
    assertNothingWritten(output);
    const [, digits, bpw] = /smallest model has ([\d,]+) bytes .* or ([\d.]+) bits/.exec(error.message);
    const size = Number(digits.replaceAll(',', ''));
    assert.equal((await fit(source, { ...ONE, to, size })).bytes, size);
    assert.equal((await fit(source, { to, bpw: Number(bpw) })).bytes, size);
    await refuses(fit(source, { to, size: size - 1 }), 'budget-too-small');
  }
});

test('values that a type cannot hold', async () => {
  const withValue = (value) => toyLlama({ config: ONE_LAYER, edit: startingWith('lm_head.weight', [value]) });
  const options = { ...ONE, bpw: 17, types: ['f16'] };
  await refuses(fit(withValue(NaN), options), 'non-finite', /lm_head\.weight/);
  const huge = withValue(1e6);
  await refuses(fit(huge, options), 'overflow', /output\.weight/);
  const { tensors } = await fit(huge, { ...options, types: ['f16', 'q8_0'] });
  assert.equal(byName(tensors, 'type')['output.weight'], 'q8_0');
});

test('bad requests', async () => {
  const pins = recipeFile('attn_v=q8_0');
  const CASES = [
    [{}, 'usage', /one budget/],
    [{ size: 1e6, bpw: 4 }, 'usage', /one budget/],
    [{ bpw: NaN }, 'usage', /--bpw/],
    [{ bpw: 5, to: 'hf' }, 'usage', /gguf or mlx/],
    [{ bpw: 5, types: [] }, 'usage', /at least one/],
    [{ bpw: 5, types: ['q4_k_m'] }, 'usage', /q4_k_m.*q4_k,/],
    [{ bpw: 5, types: ['q4_k', 'mlx-4bit'] }, 'usage', /q4_k.*MLX/],
    [{ bpw: 5, recipe: recipeFile('attn_w=q8_0') }, 'bad-recipe', /matches no tensor/],
    [{ bpw: 5, output: pins }, 'destination-exists', /--force/],
    [{ bpw: 5, recipe: pins, output: pins, force: true }, 'destination-is-source', /recipe\.txt/],
    [{ bpw: 5, output: path.join(llama, 'config.json'), force: true }, 'destination-is-source', /config\.json/],
  ];
  for (const [options, code, pattern] of CASES) await refuses(fit(llama, options), code, pattern);
  await refuses(planOf(llama, 'x.gguf', { fit: 1e6, type: 'q4_k_m' }), 'usage', /--type/);
  await refuses(planOf(llama, 'x', { fit: 1e6 }), 'usage', /--to mlx/);
  await refuses(planOf(llama, 'x', { fit: 1e6, to: 'hf' }), 'usage', /disagree/);
});

test('convert --fit gives the file of the two steps, resumes, and replays with an empty cache', async () => {
  const options = { ...ONE, imatrix, fit: 280_000 };
  const { recipe } = await fit(gguf, { ...ONE, imatrix, size: options.fit });
  const { file } = await toGguf(gguf, { ...ONE, imatrix, recipe: recipeFile(recipe) });
  const destination = scratchPath('out.gguf');
  await stopAt(0.5, convert, gguf, destination, options);
  const result = await convert(gguf, destination, options);
  assert.deepEqual([fileHash(destination), warningCodes(result)], [fileHash(file), ['resumed']]);

  fs.rmSync(process.env.XDG_CACHE_HOME, { recursive: true });
  assertSound(await verify(destination, { ...ONE, source: gguf, inputs: [imatrix] }), 'source');
});

test('convert --fit works in parts, counts every shard, and replays for MLX', async () => {
  const options = { ...ONE, imatrix, to: 'mlx', fit: 280_000, maxShardSize: 100_000 };
  const [whole, destination] = ['out', 'out'].map(scratchPath);
  await convert(llama, whole, options);
  for (const index of [2, 1]) await convert(llama, destination, { ...options, part: { index, count: 2 } });
  await join(destination);
  assert.deepEqual(outputHashes(destination), outputHashes(whole));
  assert.ok(bytesAt(whole) <= options.fit && fs.existsSync(path.join(whole, 'model-00003-of-00003.safetensors')));
  assertSound(await verify(destination, { ...ONE, source: llama, inputs: [imatrix] }), 'source');
});

test('the command writes the recipe, and says how to use it', async () => {
  const output = scratchPath('recipe.txt');
  const words = ['fit', gguf, '--bpw', '6', '--types', 'q4_0, Q8_0', '--output', output, '--threads', '1'];
  const dry = await fit(gguf, { ...ONE, bpw: 6, types: ['q4_0', 'q8_0'], output, dryRun: true });
  assertNothingWritten(output);
  const { status, stdout } = await commandLine(words);
  assert.deepEqual([status, fs.readFileSync(output, 'utf8')], [0, dry.recipe]);
  assert.match(stdout, /> this fit .*\nq8_0 [\s\S]*convert SRC DST --to gguf --recipe /);
});
