// Each weight here has a value of its own, so the converted files themselves show which column of a GGUF is which of MLX.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { hfModel } from '../../dist/checkpoint/model.js';
import { importanceReader } from '../../dist/engine/feed.js';
import { draftOf, modelOfDraft } from '../../dist/formats/mlx/write.js';
import { readValues } from '../../dist/index.js';
import { importanceLookup } from '../../dist/recipes/importance-map.js';
import { withCheckpoint } from '../../dist/run/job.js';
import { valueCount } from '../../examples/sample/model.js';
import { ggufMatrix } from '../support/imatrix.js';
import { toFolder } from '../support/mlx.js';
import { floatTensor, toGguf, toyGpt2 } from '../support/models.js';
import { modelOf, readVector } from '../vectors/families/index.js';

/** Between them they permute columns, cut by heads, transpose, join rows, and fuse experts in each way. */
const FAMILIES = [
  ...['qwen3_5_moe_text', 'qwen3_next', 'deepseek_v3', 'minicpm3'],
  ...['gpt_oss', 'llama4_text', 'granitemoehybrid', 'gemma4_moe'],
];
const F32 = { type: 'f32', threads: 1 };
const isMatrix = ({ shape }) => shape.length > 1 && shape.at(-1) > 8 && shape.at(-2) > 1;

function numbered(tensors) {
  let next = 1;
  return tensors.map((tensor) => {
    if (tensor.shape.length < 2) return tensor;
    const values = Float32Array.from({ length: valueCount(tensor.shape) }, () => next++);
    return floatTensor(tensor.name, tensor.shape, values);
  });
}

/** A matrix in which each column has a number of its own, and by each weight's value the number of its column. */
async function numberedColumns(source) {
  const columnOf = new Map();
  const entries = [];
  let next = 1;
  for (const [name, tensor] of await readValues((await toGguf(source, F32)).file)) {
    if (!isMatrix(tensor)) continue;
    const [rows, columns] = tensor.shape.slice(-2);
    const counts = new Array(valueCount(tensor.shape.slice(0, -2))).fill(1);
    const sums = Float32Array.from({ length: counts.length * columns }, () => next++);
    entries.push({ name, sums, counts });
    for (const [at, value] of tensor.values.entries()) {
      columnOf.set(value, sums[Math.floor(at / (rows * columns)) * columns + (at % columns)]);
    }
  }
  return { imatrix: ggufMatrix(entries), columnOf };
}

/** As each format's planner sees it. */
const MODELS = {
  hf: hfModel,
  mlx: async (checkpoint) => modelOfDraft(checkpoint, await draftOf(checkpoint, {}, true)),
};

async function assertFollows(source, dialect, matrices) {
  const { imatrix, columnOf } = await numberedColumns(source);
  await withCheckpoint(source, {}, async (checkpoint, _, inputs) => {
    const matrix = await inputs.importanceMatrix(imatrix);
    const lookup = importanceLookup(await MODELS[dialect](checkpoint), dialect, matrix);
    assert.ok(matrices.length >= 5);
    for (const [name, { shape, values }] of matrices) {
      const [rows, columns] = shape.slice(-2);
      const tensor = { importance: lookup(name), view: { shape } };
      assert.ok(tensor.importance, `${name} has no importances`);
      for (let start = 0; start < values.length; start += rows * columns) {
        const found = await importanceReader(matrix.source, tensor, { start, rows, columns })();
        const columnsOfRow = (row) =>
          values.slice(start + row * columns, start + (row + 1) * columns).map((each) => columnOf.get(each));
        const expected = [0, rows - 1].map((row) => columnsOfRow(row).join());
        assert.ok(expected.includes(found.join()), name);
      }
    }
  });
}

/** An embedding beside a head is only looked up. */
function multiplied(tensors) {
  const hasHead = [...tensors.keys()].some((name) => name.includes('lm_head'));
  const isLookedUp = (name) => /wpe|per_layer/.test(name) || (hasHead && /embed_tokens|embeddings/.test(name));
  return [...tensors].filter(([name, tensor]) => name.endsWith('.weight') && isMatrix(tensor) && !isLookedUp(name));
}

for (const family of FAMILIES) {
  test(`${family}: every column in MLX gets the importance of the one that holds its weights in GGUF`, async () => {
    const source = modelOf(readVector(family), numbered);
    const { folder } = await toFolder(source, { ...F32, to: 'mlx' });
    await assertFollows(source, 'mlx', multiplied(await readValues(folder)));
  });
}

test('so does each column of a Conv1D, and of an expert that is stored apart', async () => {
  const gpt2 = toyGpt2({ edit: numbered });
  await assertFollows(gpt2, 'mlx', multiplied(await readValues((await toFolder(gpt2, { ...F32, to: 'mlx' })).folder)));
  const experts = modelOf(readVector('qwen3_moe'), numbered);
  const { folder } = await toFolder(experts, { ...F32, splitExperts: true });
  await assertFollows(experts, 'hf', multiplied(await readValues(folder)));
});
