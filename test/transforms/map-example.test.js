import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { jsonIn, toFolder } from '../support/mlx.js';
import { floatsOf, readTensors } from '../support/models.js';
import { toyWallOss } from '../support/wall-oss.js';

const example = (name) => fileURLToPath(new URL(`../../examples/wall-oss/${name}`, import.meta.url));
const source = toyWallOss();

test("the Wall-OSS map gives LeRobot's layout", async () => {
  const { folder } = await toFolder(source, { map: example('lerobot.yaml') });
  const tensors = await readTensors(folder);
  assert.deepEqual(Object.keys(tensors).sort(), [
    'model.action_preprocessor.w1.weight',
    'model.model.embed_tokens.weight',
    'model.model.layers.0.moe.experts.1.gate_up_proj.weight',
    'model.visual.blocks.0.mlp.gate_up_proj.bias',
    'model.visual.blocks.0.mlp.gate_up_proj.weight',
  ]);
  assert.deepEqual([...floatsOf(tensors['model.visual.blocks.0.mlp.gate_up_proj.weight'])], [0, 1, 2, 3, 4, 5, 6, 7]);
  const { dropped, normalizers } = jsonIn(folder, 'weightsmith.audit.json');
  assert.deepEqual([dropped.length, normalizers.length], [2, 3]);
});

test("the Wall-OSS script exports each dataset's quantiles", () => {
  assert.deepEqual(JSON.parse(execFileSync(process.execPath, [example('quantiles.js'), source])), {
    action: { arm: { q01: [-1, 0, 2], q99: [1, 0, 2.5] }, 'v1.5': { q01: [1, 1, 1], q99: [2, 3, 4] } },
    state: { arm: { q01: [4, 5, 6], q99: [5, 6, 7] } },
  });
});
