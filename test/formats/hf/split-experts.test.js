import assert from 'node:assert/strict';
import { test } from 'node:test';
import { refuses, warningCodes } from '../../support/command.js';
import { toFolder, toyExperts } from '../../support/mlx.js';
import { fingerprints, readTensors, toGguf } from '../../support/models.js';
import { toyModel } from '../../vectors/architectures/cases.js';

const EXPERTS = 'transformer.blocks.0.ffn.experts.mlp';
const fused = toyModel('dbrx');
const split = await toFolder(fused, { splitExperts: true });

const words = ({ data }) => new Uint16Array(new Uint8Array(data).buffer);

test("each of DBRX's experts is its rows, with w2 transposed", async () => {
  const [whole, apart] = await Promise.all([fused, split.folder].map(readTensors));
  const rowsOf = (name) => words(whole[`${EXPERTS}.${name}`]).slice(2 * 96 * 64);
  assert.deepEqual(words(apart[`${EXPERTS}.2.v1.weight`]), rowsOf('v1'));
  const down = apart[`${EXPERTS}.2.w2.weight`];
  assert.deepEqual(down.shape, [64, 96]);
  const rows = rowsOf('w2');
  assert.deepEqual(
    words(down),
    rows.map((_, index) => rows[(index % 96) * 64 + Math.floor(index / 96)]),
  );
  assert.match(split.warnings[0].message, /needs its own modelling code/);
});

test('the split layout gives the GGUF and the MLX model of the fused one, and both come back fused', async () => {
  const ggufs = await Promise.all([fused, split.folder].map((source) => toGguf(source)));
  assert.deepEqual(await fingerprints(ggufs[1].file), await fingerprints(ggufs[0].file));
  const mlx = await Promise.all([fused, split.folder].map((source) => toFolder(source, { to: 'mlx' })));
  assert.deepEqual(await fingerprints(mlx[1].folder), await fingerprints(mlx[0].folder));
  for (const source of [ggufs[0].file, mlx[0].folder]) {
    const { folder } = await toFolder(source, { to: 'hf', type: 'bf16' });
    assert.deepEqual(await fingerprints(folder), await fingerprints(fused));
  }
});

test('splitting while quantizing is splitting and then quantizing, and the result converts', async () => {
  const type = 'bnb-fp4';
  const [atOnce, inTurn] = await Promise.all([
    toFolder(fused, { type, splitExperts: true }),
    toFolder(split.folder, { type }),
  ]);
  assert.deepEqual(await fingerprints(atOnce.folder), await fingerprints(inTurn.folder));
  assert.deepEqual(warningCodes(await toFolder(fused, { type })), ['unquantized-experts']);
  const floats = await toFolder(atOnce.folder, { type: 'bf16' });
  const ggufs = await Promise.all([atOnce, floats].map(({ folder }) => toGguf(folder)));
  assert.deepEqual(await fingerprints(ggufs[0].file), await fingerprints(ggufs[1].file));
});

test('a multimodal model keeps its prefix and its vision tensors', async () => {
  const source = toyExperts();
  const { folder, warnings } = await toFolder(source, { splitExperts: true });
  assert.deepEqual([await fingerprints(folder), warnings], [await fingerprints(source), []]);
});

test("an activation that llama.cpp's DBRX lacks is refused", async () => {
  const ffn_config = { ffn_hidden_size: 96, moe_num_experts: 3, moe_top_k: 2, ffn_act_fn: { name: 'gelu' } };
  await refuses(toGguf(toyModel('dbrx', { settings: { ffn_config } })), 'unsupported', /ffn_act_fn.*gelu/);
});
