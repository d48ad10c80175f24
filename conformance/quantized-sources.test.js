// Weights packed by the library that defines each format must decode to what that library unpacks.
import assert from 'node:assert/strict';
import path from 'node:path';
import { test } from 'node:test';
import { cast, inspect, readValues } from '../dist/index.js';
import { llamaConfig, llamaShapes, writeTokenizer } from '../examples/sample/model.js';
import { writeJson } from '../examples/sample/safetensors.js';
import { toFolder } from '../test/support/mlx.js';
import { readTensors, toGguf } from '../test/support/models.js';
import { CASES, valueDigests, WEIGHT } from '../test/vectors/quantized-sources/cases.js';
import { packWithLibraries } from './quantized-reference.js';
import { relativeError } from './reference.js';

/** More than one unit each, cut where rows share a word, a block of scales or a matrix. */
const LARGE = {
  'gptq 3': [1600, 1376],
  'gptq act-order': [5000, 224],
  awq: [1600, 1376],
  'packed 3 asymmetric': [1600, 1376],
  'packed 4 stacked': [3, 530, 1376],
  'fp8 short blocks': [1001, 1101],
  'modelopt nvfp4': [1000, 1104],
  'gpt-oss': [3, 700, 1056],
  'mlx mxfp4': [1600, 1376],
};

/** With the type that the projections get in a GGUF when none is asked for. */
const LLAMAS = {
  'gptq symmetric': 'Q4_0',
  'gptq act-order': 'F16',
  awq: 'Q4_1',
  'fp8 blocks': 'BF16',
  'packed 4 asymmetric': 'Q4_1',
  'int 8': 'Q8_0',
  'compressed nvfp4': 'BF16',
  'compressed mxfp4': 'MXFP4',
  'bitsandbytes int8': 'BF16',
  'mlx mxfp4': 'MXFP4',
};
/** Half a step of BF16, the coarsest type that either side rounds to. */
const ROUNDING = 2 ** -8;

const model = llamaConfig();
const single = (name, shape) => ({ ...CASES[name], title: name, shapes: [[CASES[name].name ?? WEIGHT, shape]] });
const singles = [
  ...Object.entries(CASES).map(([name, { shape }]) => single(name, shape)),
  ...Object.entries(LARGE).map(([name, shape]) => single(name, shape)),
];
const llamas = Object.keys(LLAMAS).map((name) => ({ ...CASES[name], model, shapes: llamaShapes(model) }));
const jobs = packWithLibraries([...singles, ...llamas]);

async function floatTypeIn(expected) {
  return Object.entries(await readTensors(expected)).find(([name]) => name.includes('_proj'))[1].dtype;
}

async function assertDecodes({ folder, expected }) {
  const floatType = await floatTypeIn(expected);
  const decoded = await toFolder(folder, { to: 'hf', type: floatType.toLowerCase() });
  assert.deepEqual(await valueDigests(decoded.folder), await valueDigests(expected, floatType));
}

async function assertClose(actual, expected) {
  const ours = await readValues(actual);
  for (const [name, { values }] of await readValues(expected)) {
    assert.ok(relativeError(ours.get(name).values, values) < ROUNDING, name);
  }
}

function floatModelOf({ expected }) {
  const folder = path.dirname(expected);
  writeJson(folder, 'config.json', model);
  writeTokenizer(folder);
  return folder;
}

for (const [index, { title, shapes }] of singles.entries()) {
  test(`${title}, ${shapes[0][1].join(' x ')}`, () => assertDecodes(jobs[index]));
}

for (const [index, [name, ggufType]] of Object.entries(LLAMAS).entries()) {
  test(`a Llama in ${name} converts to the library's floats, to a GGUF of ${ggufType} and to MLX`, async () => {
    const job = jobs[singles.length + index];
    await assertDecodes(job);
    const type = (await floatTypeIn(job.expected)).toLowerCase();
    const expected = (await toGguf(floatModelOf(job), { type })).file;
    assert.deepEqual(await valueDigests((await toGguf(job.folder, { type })).file), await valueDigests(expected));

    const { file } = await toGguf(job.folder);
    const projections = (await inspect(file)).files[0].tensors.filter((each) =>
      /^blk.*(?<!norm)\.weight/.test(each.name),
    );
    assert.deepEqual([...new Set(projections.map(({ dtype }) => dtype))], [ggufType]);
    await assertClose(file, expected);
    if (name === 'gptq symmetric') {
      // GPTQ's kernels round each value to F16, where llama.cpp keeps it whole.
      assert.deepEqual(await valueDigests((await toGguf(file, { type })).file), await valueDigests(expected));
    }
    const mlx = await toFolder(job.folder, { to: 'mlx' });
    // With BF16 scales MLX would round twice more, and against the whole range of the codes.
    const widened = await toFolder(mlx.folder, { from: 'bf16', to: 'f32' }, cast);
    await assertClose(widened.folder, job.expected);
  });
}
