import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { refuses } from '../support/command.js';
import { fileHash, readTensors, toGguf } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { summarize, TYPE, toyModel } from '../vectors/architectures/cases.js';
import { assertWithinUlps } from '../vectors/architectures/tolerance.js';

const EXPECTED = JSON.parse(
  fs.readFileSync(new URL('../vectors/architectures/expected.json', import.meta.url), 'utf8'),
);
const VISION = /visual|vision_tower|multi_modal_projector/;

async function toSafetensors(source, options) {
  const file = scratchPath('back.safetensors');
  await convert(source, file, options);
  return file;
}

for (const [family, expected] of Object.entries(EXPECTED)) {
  test(`${family} gives the reference tools' GGUF, and comes back from it`, async () => {
    const folder = toyModel(family);
    const { file, dropped } = await toGguf(folder, { type: TYPE });
    const { tensors, computed } = await summarize(file);
    assert.deepEqual(tensors, expected.tensors);
    assertWithinUlps(computed, expected.computed);
    const settings = Object.entries((await inspect(file)).metadata).filter(
      ([key]) => !/^(general|tokenizer)/.test(key),
    );
    assert.deepEqual(Object.fromEntries(settings), expected.settings);

    const source = Object.entries(await readTensors(folder));
    assert.deepEqual(
      dropped.map(({ name }) => name),
      source.map(([name]) => name).filter((name) => VISION.test(name)),
    );
    // Rounding to BF16 hides what exp and log lose in f32.
    const text = source.filter(([name]) => !VISION.test(name));
    assert.deepEqual(
      await readTensors(await toSafetensors(file, { type: 'bf16' })),
      Object.fromEntries(text.map(([name, tensor]) => [name.replace('language_model.', ''), tensor])),
    );
  });
}

/** An `edit` that joins each layer's experts in tensors that `layout` names, each with its matrices in order. */
const fusing = (layout) => (tensors) => {
  const EXPERT = /^(.*\.)(?:mlp|block_sparse_moe)\.experts\.(\d+)\.(\w+)\.weight$/;
  const parts = tensors.flatMap((tensor) => {
    const [, layer, expert, matrix] = EXPERT.exec(tensor.name) ?? [];
    return layer ? [{ ...tensor, layer, expert: Number(expert), matrix }] : [];
  });
  const fused = [...new Set(parts.map(({ layer }) => layer))].flatMap((layer) =>
    Object.entries(layout).map(([name, matrices]) => {
      const members = parts.filter((part) => part.layer === layer && matrices.includes(part.matrix));
      members.sort((a, b) => a.expert - b.expert || matrices.indexOf(a.matrix) - matrices.indexOf(b.matrix));
      const [rows, columns] = members[0].shape;
      const shape = [members.length / matrices.length, rows * matrices.length, columns];
      return { name: layer + name, dtype: 'BF16', shape, data: Buffer.concat(members.map(({ data }) => data)) };
    }),
  );
  return [...tensors.filter(({ name }) => !EXPERT.test(name)), ...fused];
};

describe('experts', () => {
  const PROJECTIONS = ['gate_proj', 'up_proj', 'down_proj'];
  const asTransformers = (module, [gate, up, down], suffix = '') =>
    fusing({
      [`${module}.experts.gate_up_proj${suffix}`]: [gate, up],
      [`${module}.experts.down_proj${suffix}`]: [down],
    });
  const asMlx = fusing(Object.fromEntries(PROJECTIONS.map((name) => [`mlp.switch_mlp.${name}.weight`, [name]])));
  const underMlp = (tensors) =>
    tensors.map((each) => ({ ...each, name: each.name.replace('block_sparse_moe', 'mlp') }));

  const SPELLINGS = {
    mixtral: [underMlp, ...['mlp', 'block_sparse_moe'].map((module) => asTransformers(module, ['w1', 'w3', 'w2']))],
    qwen3Moe: [asTransformers('mlp', PROJECTIONS, '.weight'), asMlx],
    qwen35Moe: [asTransformers('mlp', PROJECTIONS)],
  };
  for (const [family, edits] of Object.entries(SPELLINGS)) {
    test(`${family} gives one file however they are stored`, async () => {
      const expected = fileHash((await toGguf(toyModel(family))).file);
      for (const edit of edits) assert.equal(fileHash((await toGguf(toyModel(family, { edit }))).file), expected);
    });
  }

  const SECOND = 'model.layers.0.mlp.experts.1.up_proj.weight';
  const changing = (change) => (tensors) => tensors.flatMap((each) => (each.name === SECOND ? change(each) : each));
  const FAULTS = [
    ['missing-tensor', changing(() => []), /1 tensor .*experts\.1\.up_proj/],
    ['unsupported', changing((each) => ({ ...each, dtype: 'F16' })), /experts\.1\.up_proj\.weight is F16, but .* BF16/],
    [
      'bad-shape',
      changing((each) => ({ ...each, shape: [64, 32] })),
      /experts\.1\.up_proj\.weight has shape \[64, 32\]/,
    ],
    ['unexpected-tensor', changing((each) => [each, { ...each, name: SECOND.replace('1', '3') }]), /experts\.3\./],
  ];
  for (const [code, edit, pattern] of FAULTS) {
    test(`one odd expert is named: ${code}`, () => refuses(toGguf(toyModel('qwen3Moe', { edit })), code, pattern));
  }
});

describe('back from a quantized Qwen3.5', () => {
  test('blocks move with their heads and experts', async () => {
    const { file } = await toGguf(toyModel('qwen35Moe'), { type: 'q8_0' });
    const decodedFirst = await toSafetensors((await toGguf(file, { type: 'f32' })).file);
    assert.equal(fileHash(await toSafetensors(file)), fileHash(decodedFirst));
  });

  test('blocks that span heads are decoded before the heads move', async () => {
    const { file } = await toGguf(toyModel('qwen35'), { type: 'q6_k' });
    const decodedFirst = await toSafetensors((await toGguf(file, { type: 'f32' })).file);
    assert.equal(fileHash(await toSafetensors(file)), fileHash(decodedFirst));
  });
});
