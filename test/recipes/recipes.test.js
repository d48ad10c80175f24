import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { fileWith, ggufWith } from '../support/gguf.js';
import { fingerprints, floatTensor, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const { file: model } = await toGguf(toyLlama({ config: { num_hidden_layers: 8, intermediate_size: 256 } }));
const rulesFile = (content) => fileWith(content, 'rules.txt');

async function plan(options, source = model) {
  const result = await toGguf(source, { ...options, dryRun: true });
  const { tensors } = result.files[0];
  return { ...result, tensors, types: Object.fromEntries(tensors.map(({ name, dtype }) => [name, dtype])) };
}
const withRecipe = (text, type = 'q8_0') => plan({ type, recipe: rulesFile(text) });
const withTypeFile = (text, type = 'q8_0') => plan({ type, tensorTypeFile: rulesFile(text) });
const namesOf = ({ types }, type) => Object.keys(types).filter((name) => types[name] === type);

describe('the two readings', () => {
  test('a recipe covers whole parts of a name, and llama.cpp searches and is warned about', async () => {
    const meant = await withRecipe('output\\.weight=q4_0');
    assert.deepEqual([namesOf(meant, 'Q4_0'), meant.warnings], [['output.weight'], []]);
    const searched = await withTypeFile('output\\.weight=q4_0');
    assert.equal(namesOf(searched, 'Q4_0').length, 9);
    assert.match(searched.warnings[0].message, /line 1 .* also takes blk\.0\.attn_output\.weight/);
  });

  const PATTERNS = [
    ['blk\\.1\\.attn_[kv]', ['blk.1.attn_k.weight', 'blk.1.attn_v.weight']],
    ['^blk\\.(2|3)\\.ffn_up\\.weight$', ['blk.2.ffn_up.weight', 'blk.3.ffn_up.weight']],
    ['\\.7\\.ffn_d.*\\.', ['blk.7.ffn_down.weight']],
    ['^output|token_embd|ffn', ['output.weight', 'token_embd.weight']],
    ['blk.4.attn_q.weight', ['blk.4.attn_q.weight']],
  ];
  for (const [pattern, names] of PATTERNS) {
    test(pattern, async () => assert.deepEqual(namesOf(await withRecipe(`${pattern}=q4_0`), 'Q4_0'), names));
  }

  test('the first match wins, the plan names it, and a rule that never wins is reported', async () => {
    for (const read of [withRecipe, withTypeFile]) {
      const result = await read('attn_v=f16\nblk\\.0\\.attn_v=q4_0');
      assert.equal(
        result.tensors.find(({ name }) => name === 'blk.0.attn_v.weight').reason,
        'rules.txt line 1 (attn_v=f16)',
      );
      assert.deepEqual(warningCodes(result), ['shadowed-rule']);
      assert.match(result.warnings[0].message, /line 2 .* never applies: .*line 1 .* makes it F16/);
    }
  });

  test("a rule that matches nothing is an error in a recipe, and a warning in llama.cpp's reading", async () => {
    await refuses(
      withRecipe('attn_q=f16\n\nblk\\.3\\.ffn_dwon=f16'),
      'bad-recipe',
      /line 3 .* The nearest is blk\.3\.ffn_down\.weight/,
    );
    await refuses(withRecipe('attn=f16'), 'bad-recipe', /whole parts/);
    assert.deepEqual(warningCodes(await withTypeFile('ffn_dwon=f16')), ['idle-rule']);
  });

  test('a rule beats the preset even where it names the base type', async () => {
    assert.ok(namesOf(await plan({ type: 'q4_k_m' }), 'Q6_K').includes('blk.0.ffn_down.weight'));
    for (const read of [withRecipe, withTypeFile]) {
      assert.deepEqual(
        namesOf(await read('ffn_down=q4_k', 'q4_k_m'), 'Q6_K').filter((name) => name.includes('ffn_down')),
        [],
      );
    }
  });

  test("only in llama.cpp's reading does a ruled tensor shift the preset for later layers", async () => {
    const upgraded = (result) =>
      namesOf(result, 'Q6_K')
        .flatMap((name) => /(\d)\.ffn_down/.exec(name)?.[1] ?? [])
        .join();
    assert.equal(upgraded(await plan({ type: 'q4_k_m' })), '0,3,6,7');
    assert.equal(upgraded(await withRecipe('blk\\.0\\.ffn_down=f16', 'q4_k_m')), '3,6,7');
    assert.equal(upgraded(await withTypeFile('blk\\.0\\.ffn_down=f16', 'q4_k_m')), '1,4,7');
  });

  test("a type for a norm is an error in a recipe, and ignored aloud in llama.cpp's reading", async () => {
    await refuses(withRecipe('attn_norm=q8_0'), 'bad-recipe', /line 1 .*blk\.0\.attn_norm\.weight .*cannot run/);
    const ignored = await withTypeFile('attn_norm=q8_0');
    assert.deepEqual([ignored.types['blk.0.attn_norm.weight'], warningCodes(ignored)], ['F32', ['rule-ignored']]);
    assert.deepEqual((await withRecipe('.*_norm=f32')).warnings, []);
  });

  test('rules apply under a float type or none, and a fallback still names its rule', async () => {
    assert.deepEqual(warningCodes(await withTypeFile('attn_v=q8_0', 'f16')), ['rules-applied']);
    const alone = await plan({ recipe: rulesFile('attn_v=q8_0') });
    assert.deepEqual([alone.types['blk.0.attn_v.weight'], alone.types['blk.0.attn_q.weight']], ['Q8_0', 'BF16']);
    const narrow = await plan(
      { recipe: rulesFile('a=q4_k') },
      ggufWith({ tensors: [floatTensor('a.weight', [2, 32], Array(64).fill(1))] }),
    );
    assert.deepEqual([narrow.types, warningCodes(narrow)], [{ 'a.weight': 'Q5_0' }, ['type-fallback']]);
    assert.match(narrow.tensors[0].reason, /line 1 .*rows of 32/);
  });
});

test('a recipe as people save it reads like a clean one', async () => {
  const clean = 'attn_v=f16\nblk\\.[0-3]\\.ffn_up=q4_k\n';
  const utf16 = Buffer.from(`\ufeff${clean}`, 'utf16le');
  const SAVED = [
    clean.replaceAll('\n', '\r\n'),
    clean.replaceAll('\n', '\r'),
    `\ufeff${clean}`,
    utf16,
    Buffer.from(utf16).swap16(),
    `\n\n${clean}\n \n`,
    clean.toUpperCase(),
    clean.replaceAll('=', ' \t= '),
    clean.replace('\n', '  '),
  ];
  for (const read of [withRecipe, withTypeFile]) {
    const { types } = await read(clean);
    for (const saved of SAVED) assert.deepEqual((await read(saved)).types, types);
  }
  assert.deepEqual(
    (await withRecipe(`# Mine\n${clean.replace('\n', ' # x=y\n')}`)).types,
    (await withRecipe(clean)).types,
  );
});

describe('a faulty rule names its line and the way out', () => {
  const FAULTS = [
    ['\nattn_v=q4_k_m', /line 2: q4_k_m is a preset.*Did you mean q4_k\?/],
    ['attn_v=bfp16', /line 1: "bfp16" is not a tensor type\. Did you mean bf16\?/],
    ['attn_v q8_0', /line 1: "attn_v" is not a rule/],
    ['attn_v=', /line 1: .*not a rule/],
    ['*.weight=q8_0', /line 1: the pattern \*\.weight is not valid/],
    ['a)(b=q8_0', /not valid/],
    ['(?!x)attn_v=q8_0', /lookaround/],
    ['# nothing\n', /has no rules/],
  ];
  for (const [text, pattern] of FAULTS)
    test(JSON.stringify(text), () => refuses(withRecipe(text), 'bad-recipe', pattern));

  test("a comment in llama.cpp's reading", () => refuses(withTypeFile('# mine'), 'bad-recipe', /--recipe/));
  test('a type without an encoder', () => refuses(withRecipe('attn_v=q8_k'), 'unsupported', /line 1/));
  test('too many rules', () => refuses(withRecipe('a=f16\n'.repeat(20_001)), 'limit-exceeded', /20,000 patterns/));
  test('a file that is not there', () => refuses(plan({ recipe: scratchPath('none.txt') }), 'not-found', /none\.txt/));
});

test('a pattern that would make a backtracking matcher run for years is answered', async () => {
  const source = ggufWith({ tensors: [floatTensor(`${'a'.repeat(55)}.weight`, [2, 32], Array(64).fill(1))] });
  assert.deepEqual(warningCodes(await plan({ tensorTypeFile: rulesFile('(a+)+b=f16') }, source)), ['idle-rule']);
});

describe('inspect --recipe', () => {
  test('gives anchored rules in loader order that reproduce the model under both readings', async () => {
    const { file: mixed } = await toGguf(model, { type: 'q3_k_m' });
    const { stdout } = await commandLine(['inspect', mixed, '--recipe']);
    assert.deepEqual(stdout.split('\n').slice(0, 4), [
      '^output\\.weight$=q6_k',
      '^output_norm\\.weight$=f32',
      '^token_embd\\.weight$=q3_k',
      '^blk\\.0\\.attn_k\\.weight$=q3_k',
    ]);
    for (const flag of ['recipe', 'tensorTypeFile']) {
      const again = await toGguf(model, { type: 'q8_0', [flag]: rulesFile(stdout) });
      assert.deepEqual([await fingerprints(again.file), again.warnings], [await fingerprints(mixed), []]);
    }
  });

  test('spells odd names so that both readings find them', async () => {
    const source = ggufWith({ tensors: [floatTensor('Odd name=#(é).weight', [2, 32], Array(64).fill(1))] });
    const { recipe } = await inspect((await toGguf(source, { type: 'q4_1' })).file, { recipe: true });
    for (const flag of ['recipe', 'tensorTypeFile']) {
      assert.deepEqual(Object.values((await plan({ [flag]: rulesFile(recipe) }, source)).types), ['Q4_1']);
    }
  });
});

test('for safetensors a recipe chooses among the float types', async () => {
  const folder = toyLlama();
  const { types } = await convert(folder, scratchPath('out'), { type: 'f16', recipe: rulesFile('.*norm=f32') });
  assert.deepEqual(
    types.map(({ name, tensors }) => [name, tensors]),
    [
      ['F16', 16],
      ['F32', 5],
    ],
  );
  await refuses(
    convert(folder, scratchPath('out'), { recipe: rulesFile('lm_head=q8_0') }),
    'bad-recipe',
    /safetensors cannot hold Q8_0/,
  );
});

test('a destination cannot replace the recipe', () => {
  const recipe = rulesFile('attn_v=f16');
  return refuses(convert(model, recipe, { to: 'gguf', recipe, force: true }), 'destination-is-source');
});
