// The types of three bits and fewer: their need for importances, and the jobs that meet them.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, diff, fit, inspect, join, quantize, verify } from '../../dist/index.js';
import { assertNothingWritten, refuses, warningCodes } from '../support/command.js';
import { changing, faultsOf, moving } from '../support/diff.js';
import { ggufMatrix, importanceEntries } from '../support/imatrix.js';
import { recipeFile } from '../support/mlx.js';
import { fileHash, fingerprints, toGguf, toyLlama } from '../support/models.js';
import { scratchFolder, scratchPath } from '../support/scratch.js';
import { assertSound } from '../support/verify.js';
import { LATTICE_TYPES } from '../vectors/kernels/lattice.js';
import { moeGguf } from '../vectors/quantize/cases.js';

process.env.XDG_CACHE_HOME = scratchFolder();

const ONE = { threads: 1 };
const TRAINED_TYPES = ['TQ1_0', 'TQ2_0', 'Q1_0', 'Q2_0'];

const source = moeGguf({ f32Norms: true });
const entries = importanceEntries((await inspect(source)).files[0].tensors);
const imatrix = ggufMatrix(entries);
const withoutLastBlock = ggufMatrix(entries.filter(({ name }) => !name.startsWith('blk.1.')));

const plan = (options) => quantize(source, scratchPath('out.gguf'), { ...options, dryRun: true });
const typesOf = ({ files }) => Object.fromEntries(files[0].tensors.map(({ name, dtype }) => [name, dtype]));

describe('a type that needs importances is refused without them, before anything is written', () => {
  const CASES = [
    ['by a preset', { type: 'iq2_xs' }, /12 tensors \(blk\.0\.attn_k.* as IQ2_XS, and none was given.*--imatrix/],
    ["by a preset's second type", { type: 'iq3_xs' }, /blk\.0\.attn_k.* as IQ3_XXS/],
    ['by a rule', { type: 'q8_0', tensorTypes: ['1.attn_q=iq1_m'] }, /1 tensor \(blk\.1\.attn_q\.weight\) as IQ1_M/],
    [
      'where the matrix lacks a layer',
      { type: 'iq2_xs', imatrix: withoutLastBlock },
      /\(blk\.1\..*has nothing for them.*--tensor-type/,
    ],
    ['under --exclude-weights', { type: 'iq2_m', imatrix, excludeWeights: ['attn_q'] }, /2 tensors \(blk\.0\.attn_q/],
    ['under --include-weights', { type: 'iq1_s', imatrix, includeWeights: ['attn'] }, /6 tensors \(blk\.0\.ffn_down/],
    [
      'under --pure',
      { type: 'iq2_xxs', imatrix, pure: true },
      /\(output\.weight and token_embd\.weight\).*--token-embedding-type/,
    ],
    [
      'on the head',
      { type: 'q8_0', imatrix, outputTensorType: 'iq1_s' },
      /\(output\.weight\) as IQ1_S.*--process-output/,
    ],
    ['on the embedding', { type: 'q8_0', tokenEmbeddingType: 'iq2_xs' }, /\(token_embd\.weight\) as IQ2_XS/],
  ];
  for (const [name, options, pattern] of CASES) {
    test(name, async () => {
      const output = scratchPath('out.gguf');
      await refuses(quantize(source, output, options), 'imatrix-required', pattern);
      assertNothingWritten(output);
      if (options.imatrix) await refuses(plan(options), 'imatrix-required', pattern);
      else assert.deepEqual(warningCodes(await plan(options)), ['imatrix-required']);
    });
  }

  test('by a recipe', () =>
    refuses(toGguf(source, { recipe: recipeFile('attn_q=iq2_xxs') }), 'imatrix-required', /attn_q/));
});

test('none are needed by a ruled-out gap, a copy, or a head that the matrix covers', async () => {
  const mended = await plan({
    type: 'iq2_xs',
    imatrix: withoutLastBlock,
    tensorTypes: ['blk\\.1\\.(attn_[qko]|.*exps)=q3_k'],
  });
  assert.deepEqual(warningCodes(mended), ['imatrix-gap']);

  const withHead = ggufMatrix([...entries, { ...entries[0], name: 'output.weight' }]);
  const output = scratchPath('out.gguf');
  const written = await quantize(source, output, {
    ...ONE,
    type: 'iq1_s',
    imatrix: withHead,
    outputTensorType: 'iq1_s',
  });
  assert.equal(typesOf(written)['output.weight'], 'IQ1_S');

  const { recipe } = await inspect(output, { recipe: true });
  const copy = await toGguf(output, { ...ONE, recipe: recipeFile(recipe) });
  const again = await toGguf(source, { ...ONE, recipe: recipeFile(recipe), imatrix: withHead });
  for (const { file } of [copy, again]) assert.deepEqual(await fingerprints(file), await fingerprints(output));
});

test('the ternary and one-bit types come with a warning, and use no matrix', async () => {
  for (const type of TRAINED_TYPES) {
    const { warnings } = await plan({ type });
    assert.deepEqual(warningCodes({ warnings }), ['needs-training']);
    assert.match(warnings[0].message, new RegExp(`will be ${type}.*nonsense`));
    assert.deepEqual(warningCodes(await plan({ type, imatrix, pure: true })), ['needs-training', 'unused-option']);
  }
});

test('ternary weights lose nothing as TQ1_0, and become TQ2_0 without that warning', async () => {
  const ternary = changing(/proj/, (values) => values.map((value) => Math.sign(Math.round(50 * value)) / 64));
  const { file, receipt } = await toGguf(toyLlama({ config: { num_hidden_layers: 1 }, edit: ternary }), {
    ...ONE,
    type: 'tq1_0',
  });
  const errors = receipt.files[0].tensors
    .filter(({ dtype }) => dtype === 'TQ1_0')
    .map(({ relativeError }) => relativeError);
  assert.deepEqual(errors, Array(7).fill(0));
  const { warnings } = await toGguf(file, { type: 'tq2_0', allowRequantize: true, dryRun: true });
  assert.deepEqual(warningCodes({ warnings }), ['requantize']);
});

test('IQ3_S warns of the blocks that it scrambles: those with values after a sub-block of zeros', async () => {
  const edit = changing(/up_proj/, (values) => {
    for (const start of [0, 256 + 32, 512 + 192]) values.fill(0, start, start + 32);
    // A block that ends in zeros, and one that has nothing else, come to no harm.
    return values.fill(0, 768 + 192, 1280);
  });
  const folder = toyLlama({ config: { num_hidden_layers: 1 }, edit });
  const scrambled = await toGguf(folder, { ...ONE, recipe: recipeFile('ffn_up|ffn_gate=iq3_s') });
  assert.deepEqual(warningCodes(scrambled), ['scrambled-blocks']);
  assert.match(scrambled.warnings[0].message, /blk\.0\.ffn_up\.weight will decode wrongly in 3 blocks/);
  assert.deepEqual(warningCodes(await toGguf(folder, { ...ONE, recipe: recipeFile('ffn_up=q3_k') })), []);
});

test('rows that do not fit Q1_0 become F16, where llama-quantize stops', async () => {
  const narrow = toyLlama({ config: { num_hidden_layers: 1, intermediate_size: 96 } });
  const result = await toGguf(narrow, { type: 'q1_0', dryRun: true });
  assert.equal(typesOf(result)['blk.0.ffn_down.weight'], 'F16');
  assert.ok(warningCodes(result).includes('type-fallback'));
});

describe('a model with a tensor of each type', async () => {
  const config = { intermediate_size: 256 };
  const folder = toyLlama({ config });
  const { files } = await toGguf(folder, { dryRun: true });
  const measured = importanceEntries(files[0].tensors);
  const types = [...LATTICE_TYPES, ...TRAINED_TYPES];
  const names = measured.slice(0, types.length).map(({ name }) => name);
  const recipe = recipeFile(...names.map((name, index) => `^${name}=${types[index]}`));
  const options = { ...ONE, recipe, imatrix: ggufMatrix(measured) };
  const { file } = await toGguf(folder, options);

  test('is close to its source', async () => {
    const { weights, differs } = await diff(folder, file, ONE);
    const close = weights.filter(({ status }) => status === 'close').map(({ dtypeB }) => dtypeB);
    assert.deepEqual([differs, close.sort()], [false, types.toSorted()]);
  });

  test('differs in each from a source whose columns are shuffled', async () => {
    const shuffle = changing(
      /proj/,
      moving((row, column) => [row, (column + 64) % 256]),
    );
    const result = await diff(toyLlama({ config, edit: shuffle }), file, ONE);
    assert.equal(Object.keys(faultsOf(result)).length, measured.length);
  });

  test('is sound, and is what its source gives', async () => {
    assertSound(await verify(file, { ...ONE, source: folder, inputs: [recipe, options.imatrix] }), 'source');
  });

  test('has the same bytes when it is written in parts', async () => {
    const [whole, shared] = [scratchPath('m.gguf'), scratchPath('m.gguf')];
    const split = { ...options, maxShardSize: 400_000 };
    const { files: parts } = await convert(folder, whole, split);
    for (const index of [1, 2]) await convert(folder, shared, { ...split, part: { index, count: 2 } });
    await join(shared);
    const hashes = (first) => parts.map(({ name }) => fileHash(first.replace('m.gguf', name)));
    assert.ok(parts.length > 1);
    assert.deepEqual(hashes(shared), hashes(whole));
  });
});

describe('fit', () => {
  const fitted = (options) => fit(source, { ...ONE, bpw: 16, ...options });

  test('gives a type that needs importances only to the tensors that have them, in a recipe that applies', async () => {
    const options = { types: ['iq1_s', 'iq2_xs', 'q4_k'], imatrix: withoutLastBlock };
    const { curve } = await fitted(options);
    const { tensors, recipe, bytes } = await fitted({ ...options, bpw: undefined, size: curve[0].bytes });
    const smallest = tensors.filter(({ dtype }) => dtype === 'IQ1_S').map(({ name }) => name);
    assert.deepEqual([smallest.length, smallest.every((name) => name.startsWith('blk.0.'))], [7, true]);
    const written = await toGguf(source, { ...ONE, recipe: recipeFile(recipe), imatrix: withoutLastBlock });
    assert.deepEqual([written.bytes, typesOf(written)], [bytes, typesOf({ files: [{ tensors }] })]);
  });

  test('refuses such types without a matrix, and where a tensor is left with none unless it is pinned', async () => {
    await refuses(fitted({ types: ['iq3_xxs', 'q4_k'] }), 'imatrix-required', /14 tensors.*IQ3_XXS.*--imatrix/);
    await refuses(fitted({ recipe: recipeFile('token_embd=iq1_s'), imatrix }), 'imatrix-required', /token_embd/);
    const options = { types: ['iq2_xxs'], imatrix };
    await refuses(fitted(options), 'imatrix-required', /output\.weight and token_embd\.weight.*--types/);
    const { types } = await fitted({ ...options, recipe: recipeFile('^output|token_embd=q2_k') });
    assert.equal(types.find(({ name }) => name === 'IQ2_XXS').tensors, 14);
  });

  test('tries none of them unless asked', async () => {
    const { curve, presets } = await fitted({ imatrix });
    const { types } = await fitted({ imatrix, bpw: undefined, size: curve[0].bytes });
    assert.deepEqual(
      [...types, ...presets].filter(({ name }) => /^(iq[123]|tq|q1)/i.test(name)),
      [],
    );
  });
});
