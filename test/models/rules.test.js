// Rules that are many to many, and typed settings, in a made-up family. It is added to the registry of the unbundled
// modules, so the commands are imported from those too.
import assert from 'node:assert/strict';
import { after, before, describe, test } from 'node:test';
import { convert } from '../../dist/commands/convert/index.js';
import { diff } from '../../dist/commands/diff/index.js';
import { getMetadata } from '../../dist/commands/meta/read.js';
import { ARCHITECTURES } from '../../dist/models/index.js';
import { llama } from '../../dist/models/llama.js';
import { interleavedAttention } from '../../dist/models/shared/attention.js';
import { plainDecoder } from '../../dist/models/shared/decoder.js';
import { joined, split, weight } from '../../dist/models/shared/rules.js';
import { llamaConfig, llamaShapes, writeModel } from '../../examples/sample/model.js';
import { peftAdapter, peftPair, plusProduct, steps } from '../support/lora.js';
import { jsonIn, recipeFile } from '../support/mlx.js';
import { fingerprints, floatsOf, readTensors } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const [HIDDEN, HEADS, KEYS, VALUES, RANK] = [64, 4, 32, 16, 32];
const LATENT_SHAPE = [HEADS * (KEYS + VALUES), RANK];
const ATTENTION = 'model.layers.0.self_attn';

/** As DeepSeek's: each head's rows are its keys and then its values, and the keys are transposed. */
const BY_HEADS = [
  { kind: 'unflatten', axis: 0, count: HEADS },
  { kind: 'split', axis: 1, sizes: [KEYS, VALUES] },
  { kind: 'permute', axes: [0, 2, 1], only: 0 },
];

function rules(config) {
  const [q, k, v, output] = interleavedAttention(config);
  const latent = split(weight('projection', 'self_attn.kv_b_proj', 'attn_kv_b', LATENT_SHAPE), BY_HEADS, {
    gguf: ['attn_k_b.weight', 'attn_v_b.weight'],
    mlx: ['self_attn.embed_q.weight', 'self_attn.unembed_out.weight'],
  });
  return plainDecoder(config, [joined('attention-qkv', 'attn_qkv.weight', [q, k, v]), latent, output]);
}

const SETTINGS = [
  { config: 'is_gated', gguf: 'gated', type: 'bool', default: () => true },
  { config: 'scoring', gguf: 'scoring', type: 'string' },
  { config: 'windows', gguf: 'windows', type: 'uint32', perLayer: true },
  { config: 'scales', gguf: 'scales', type: 'float32', perLayer: true },
];

const madeUp = {
  ...llama,
  label: 'Made-up',
  modelTypes: ['made_up'],
  className: 'MadeUpForCausalLM',
  gguf: 'made-up',
  text: { ...llama.text, settings: [...llama.text.settings, ...SETTINGS], rules },
};

const CONFIG = llamaConfig({ hidden_size: HIDDEN, torch_dtype: 'float32' });
const OWN_KEYS = { model_type: 'made_up', scoring: 'sigmoid', windows: [0, 8], scales: [0.1, 2] };
const tensorsOf = (shapes) => shapes.map(([name, shape], seed) => steps(name, shape, seed + 1));

function madeUpFolder({ settings, edit = (tensors) => tensors } = {}) {
  const latents = [0, 1].map((layer) => [`model.layers.${layer}.self_attn.kv_b_proj.weight`, LATENT_SHAPE]);
  const shapes = [...llamaShapes(CONFIG).filter(([name]) => !name.includes('.mlp.')), ...latents];
  return writeModel(scratchPath('made-up'), { ...CONFIG, ...OWN_KEYS, ...settings }, edit(tensorsOf(shapes)));
}

async function converted(source, name, options) {
  const output = scratchPath(name);
  await convert(source, output, options);
  return output;
}

/** The keys and the values of `kv_b_proj`, by plain indexing. */
function cutByHeads(whole) {
  const at = (head, row, column) => whole[(head * (KEYS + VALUES) + row) * RANK + column];
  const grid = (rows, columns, valueAt) =>
    Float32Array.from({ length: HEADS * rows * columns }, (_, index) =>
      valueAt(Math.floor(index / (rows * columns)), Math.floor(index / columns) % rows, index % columns),
    );
  return [
    grid(RANK, KEYS, (head, row, column) => at(head, column, row)),
    grid(VALUES, RANK, (head, row, column) => at(head, KEYS + row, column)),
  ];
}

describe('a family with rules that split and join', () => {
  let folder;
  let gguf;
  let mlx;

  before(async () => {
    ARCHITECTURES.push(madeUp);
    folder = madeUpFolder();
    gguf = await converted(folder, 'made-up.gguf');
    mlx = await converted(folder, 'made-up-mlx', { to: 'mlx' });
  });
  after(() => ARCHITECTURES.pop());

  test('one tensor is cut by heads into two, for GGUF and for MLX', async () => {
    const expected = cutByHeads(floatsOf((await readTensors(folder))[`${ATTENTION}.kv_b_proj.weight`]));
    const [inGguf, inMlx] = [await readTensors(gguf), await readTensors(mlx)];
    for (const pieces of [
      [inGguf['blk.0.attn_k_b.weight'], inGguf['blk.0.attn_v_b.weight']],
      [inMlx[`${ATTENTION}.embed_q.weight`], inMlx[`${ATTENTION}.unembed_out.weight`]],
    ]) {
      assert.deepEqual(pieces[0].shape, [HEADS, RANK, KEYS]);
      assert.deepEqual(pieces[1].shape, [HEADS, VALUES, RANK]);
      assert.deepEqual(pieces.map(floatsOf), expected);
    }
  });

  test("Q, K and V are joined, each after its own steps, and so equal a Llama's end to end", async () => {
    const own = await readTensors(folder);
    const shared = tensorsOf(llamaShapes(CONFIG)).map((tensor) => ({ ...tensor, ...own[tensor.name] }));
    const apart = await readTensors(await converted(writeModel(scratchPath('llama'), CONFIG, shared), 'llama.gguf'));
    const expected = Buffer.concat(['q', 'k', 'v'].map((letter) => apart[`blk.1.attn_${letter}.weight`].data));
    assert.deepEqual((await readTensors(gguf))['blk.1.attn_qkv.weight'].data, expected);
  });

  test('every dialect leads to the same tensors in each other', async () => {
    for (const [source, name, to, expected] of [
      [gguf, 'back', 'hf', folder],
      [mlx, 'back', 'hf', folder],
      [gguf, 'across', 'mlx', mlx],
      [mlx, 'across.gguf', 'gguf', gguf],
    ]) {
      assert.deepEqual(await fingerprints(await converted(source, name, { to })), await fingerprints(expected));
    }
  });

  test('pieces of different types are joined again', async () => {
    const recipe = recipeFile('attn_k_b=f16', 'attn_v_b=q8_0');
    const back = await converted(await converted(folder, 'mixed.gguf', { recipe }), 'back', { type: 'f32' });
    const name = `${ATTENTION}.kv_b_proj.weight`;
    const expected = floatsOf((await readTensors(folder))[name]);
    const found = floatsOf((await readTensors(back))[name]);
    assert.ok(expected.every((value, index) => Math.abs(found[index] - value) < 1e-3));
  });

  test('a member that is missing is named', async () => {
    const lacking = madeUpFolder({ edit: (tensors) => tensors.filter(({ name }) => !name.includes('1.self_attn.k_')) });
    await assert.rejects(converted(lacking, 'lacking.gguf'), {
      code: 'missing-tensor',
      message: /1\.self_attn\.k_proj/,
    });
  });

  test('diff pairs the pieces, and finds a change in the last of them', async () => {
    for (const other of [gguf, mlx]) assert.equal((await diff(folder, other)).differs, false);
    for (const module of ['v_proj', 'kv_b_proj']) {
      const change = (tensor) =>
        tensor.name === `${ATTENTION}.${module}.weight` ? withLastValueChanged(tensor) : tensor;
      assert.equal((await diff(gguf, madeUpFolder({ edit: (tensors) => tensors.map(change) }))).differs, true);
    }
  });

  test("an adapter for transformers' tensors is merged into the split and joined ones", async () => {
    const base = await readTensors(folder);
    const pairs = ['k_proj', 'kv_b_proj'].map((module) => {
      const name = `${ATTENTION}.${module}`;
      return { name: `${name}.weight`, factors: peftPair(name, ...base[`${name}.weight`].shape) };
    });
    const lora = peftAdapter(pairs.flatMap(({ factors }) => factors));
    for (const [source, name] of [
      [gguf, 'merged.gguf'],
      [mlx, 'merged'],
    ]) {
      const merged = await readTensors(await converted(await converted(source, name, { lora }), 'back', { to: 'hf' }));
      for (const [tensor, stored] of Object.entries(base)) {
        const [a, b] = pairs.find((pair) => pair.name === tensor)?.factors ?? [];
        assert.deepEqual(floatsOf(merged[tensor]), a ? plusProduct(floatsOf(stored), b, a) : floatsOf(stored), tensor);
      }
    }
  });

  test('flags, texts and lists by layer go to GGUF and back', async () => {
    const { entries } = await getMetadata(gguf, ['made-up.gated', 'made-up.scoring', 'made-up.windows']);
    assert.deepEqual(
      entries.map(({ value }) => value),
      [true, 'sigmoid', [0, 8]],
    );
    const { is_gated, scoring, windows, scales } = jsonIn(await converted(gguf, 'back'), 'config.json');
    assert.deepEqual([is_gated, scoring, windows, scales], [true, 'sigmoid', [0, 8], [0.1, 2]]);
  });

  test('a list needs a value for each layer', () =>
    assert.rejects(converted(madeUpFolder({ settings: { windows: [8] } }), 'short.gguf'), {
      code: 'bad-config',
      message: /windows = \[8\]; expected a list of 2 whole numbers/,
    }));
});

function withLastValueChanged(tensor) {
  const data = Buffer.from(tensor.data);
  data.writeFloatLE(100, data.length - 4);
  return { ...tensor, data };
}
