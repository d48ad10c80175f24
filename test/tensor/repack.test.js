import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, quantize } from '../../dist/index.js';
import { refuses, warningCodes } from '../support/command.js';
import { commandLine } from '../support/command-line.js';
import { edited, jsonIn, recipeFile, toFolder } from '../support/mlx.js';
import { fingerprints, floatsOf, readTensors, toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { toyModel } from '../vectors/architectures/cases.js';

const llama = toyLlama({ dtype: 'F32', config: { num_hidden_layers: 1, torch_dtype: 'float32' } });
const ggufOf = async (type, source = llama) =>
  (await toGguf(source, { recipe: recipeFile(`blk.*_(q|k|v|output|gate|up|down|out)=${type}`) })).file;

const tensorsOf = ({ receipt }) => receipt.files.flatMap(({ tensors }) => tensors);
const typesWith = (treatment, result) =>
  [
    ...new Set(
      tensorsOf(result)
        .filter((each) => each.treatment === treatment)
        .map(({ dtype }) => dtype),
    ),
  ].sort();

async function queryOf(source) {
  const { folder } = await toFolder(source, { to: 'hf', type: 'f32' });
  return floatsOf((await readTensors(folder))['model.layers.0.self_attn.q_proj.weight']).map((value) => value + 0);
}

describe('a ggml type goes to MLX by itself, and back as the type with a minimum', () => {
  for (const [type, bits, back] of [
    ['q4_0', 4, 'Q4_1'],
    ['q4_1', 4, 'Q4_1'],
    ['q5_0', 5, 'Q5_1'],
    ['q5_1', 5, 'Q5_1'],
  ]) {
    test(type, async () => {
      const source = await ggufOf(type);
      const mlx = await toFolder(source, { to: 'mlx' });
      assert.deepEqual(jsonIn(mlx.folder, 'config.json').quantization, { group_size: 32, bits, mode: 'affine' });
      const again = await toGguf(mlx.folder);
      assert.deepEqual([typesWith('repacked', mlx), typesWith('repacked', again)], [['F16', 'U32'], [back]]);
      assert.deepEqual([mlx.warnings, again.warnings], [[], []]);
      assert.deepEqual(await queryOf(again.file), await queryOf(source));
    });
  }
});

test('a type that coincides needs no consent, and any other names the one that does', async () => {
  const source = await ggufOf('q8_0');
  const asked = await toFolder(source, { type: 'mlx-8bit-g32' });
  const repacked = tensorsOf(asked).filter(({ treatment }) => treatment === 'repacked');
  assert.ok(
    repacked.length === 21 && repacked.every(({ relativeError, roundsScales }) => relativeError === 0 && !roundsScales),
  );
  await refuses(toFolder(source, { type: 'mlx-8bit' }), 'requantize', /codes would be kept, as MLX8_G32_F16/);
  assert.deepEqual(typesWith('requantized', await toFolder(source, { type: 'mlx-8bit', allowRequantize: true })), [
    'F16',
    'U32',
  ]);
  // MLX's biases are free, so its 8 bits do not fit Q8_0's symmetric grid.
  await refuses(toGguf(asked.folder, { type: 'q8_0' }), 'requantize');
});

test('scales of another float type are said to be rounded, and the receipt has the error', async () => {
  const { folder } = await toFolder(llama, { type: 'mlx-4bit' });
  const result = await toGguf(folder);
  assert.deepEqual(warningCodes(result), ['rounded-scales']);
  assert.match(result.warnings[0].message, /MLX4_G64_F32 to Q4_1.*rounded to F16/);
  const errors = tensorsOf(result)
    .filter(({ roundsScales }) => roundsScales)
    .map(({ relativeError }) => relativeError);
  assert.ok(errors.length === 9 && errors.every((error) => error > 0 && error < 2e-3), `${errors}`);
  const { stdout } = await commandLine(['convert', folder, scratchPath('out.gguf'), '--dry-run']);
  assert.match(stdout, /attn_q\.weight .*Q4_1 .*repacked, scales rounded +the same grid/);
});

test('a scale beyond F16 is an overflow', async () => {
  const { folder } = await toFolder(llama, { type: 'mlx-4bit' });
  const huge = await edited(folder, (tensors) => tensors['lm_head.scales'].data.writeFloatLE(1e6));
  await refuses(toGguf(huge), 'overflow', /lm_head/);
});

test('heads that move in whole blocks stay packed, and smaller pieces are decoded', async () => {
  const treatmentWith = async (type) => {
    const { folder } = await toFolder(toyModel('qwen35'), { type });
    return tensorsOf(await toGguf(folder)).find(({ name }) => name.endsWith('ssm_out.weight')).treatment;
  };
  // The heads have 32 columns.
  assert.deepEqual([await treatmentWith('mlx-4bit-g32'), await treatmentWith('mlx-4bit')], ['repacked', 'decoded']);
});

test("among ggml's own types, llama-quantize's requantizing stays", async () => {
  const source = await ggufOf('q4_0');
  await refuses(quantize(source, scratchPath('out.gguf'), { type: 'Q4_1' }), 'requantize');
  await refuses(convert(source, scratchPath('out.gguf'), { type: 'q4_1' }), 'requantize');
});

test("MXFP4 goes to MLX's mxfp4 mode and back unchanged", async () => {
  const source = await ggufOf('mxfp4');
  const { folder } = await toFolder(source, { to: 'mlx' });
  assert.deepEqual(jsonIn(folder, 'config.json').quantization, { group_size: 32, bits: 4, mode: 'mxfp4' });
  const packed = async (file) =>
    Object.entries(await fingerprints(file)).filter(([, print]) => print.startsWith('MXFP4'));
  assert.equal((await packed(source)).length, 7);
  assert.deepEqual(await packed((await toGguf(folder)).file), await packed(source));
  assert.deepEqual(await fingerprints((await toFolder(folder)).folder), await fingerprints(folder));
});
