// For each architecture, our tensors and settings must be those of llama.cpp's converter followed by llama-quantize.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { convert } from '../dist/index.js';
import { fileHash, floatsOf, readTensors, toGguf } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { assertWithinUlps, isComputed } from '../test/vectors/architectures/tolerance.js';
import {
  dbrx,
  gemma3,
  longRope,
  PLAIN_MODELS,
  phi3,
  qwen2,
  qwen3Moe,
  qwen35,
  qwen35Moe,
  withVision,
} from './models.js';
import { describeGgufs, randomModels, referenceConvert, referenceQuantize } from './reference.js';

const TYPES = ['bf16', 'q4_k_m'];
const FUSED = { save_original_format: false };

const CASES = [
  ...PLAIN_MODELS.map(({ name, config }) => [name, config]),
  ['Qwen2', qwen2()],
  ['DBRX', dbrx()],
  ['Qwen3-MoE', qwen3Moe()],
  ['Gemma 3', gemma3({ final_logit_softcapping: 30.5 })],
  ['Gemma 3 with vision', withVision(gemma3())],
  ['Phi-3', phi3({ sliding_window: 2047 })],
  [
    'Phi-4-mini',
    phi3({ original_max_position_embeddings: 32, rope_parameters: longRope(24, { partial_rotary_factor: 0.75 }) }),
  ],
  ['Qwen3.5', qwen35()],
  ['Qwen3.5 with vision and an MTP layer', withVision(qwen35({ mtp_num_hidden_layers: 1 }))],
  ['Qwen3.5-MoE', qwen35Moe()],
  [
    'Qwen3.5-MoE with vision, fused experts and an MTP layer',
    withVision(qwen35Moe({ mtp_num_hidden_layers: 1 })),
    FUSED,
  ],
];

const folders = randomModels(CASES.map(([, config, save]) => ({ config, save, dtype: 'bfloat16' })));
const jobs = folders.map((folder) => ({ folder, outtype: 'bf16', pre: 'gpt-2' }));
const fusedCase = CASES.findIndex(([, , save]) => save === FUSED);
const [withFusedGates, ...converted] = referenceConvert([
  { ...jobs[fusedCase], flags: ['--fuse-gate-up-exps'] },
  ...jobs,
]);

const pairs = [];
for (const [index, [name]] of CASES.entries()) {
  for (const type of TYPES) {
    const { file } = await toGguf(folders[index], { type });
    pairs.push({ title: `${name} as ${type}`, files: [file, referenceQuantize(converted[index], type)] });
  }
}
const files = pairs.flatMap((pair) => pair.files);
const descriptions = describeGgufs(files);

/** In file order. Tensors that come from exp are compared by value instead of by hash. */
const tensorsOf = ({ tensors }) =>
  Object.entries(tensors).map(([name, print]) => [name, isComputed(name) ? print.replace(/ \w+$/, '') : print]);

for (const pair of pairs) {
  test(pair.title, async () => {
    const [ours, theirs] = pair.files.map((file) => descriptions[files.indexOf(file)]);
    // Only v0.9.0 writes this key, and test/models/families.test.js holds it to that converter's.
    const older = Object.entries(ours.metadata).filter(([key]) => !key.endsWith('.attention.recurrent_layers'));
    assert.deepEqual(Object.fromEntries(older), theirs.metadata);
    assert.deepEqual(tensorsOf(ours), tensorsOf(theirs));
    const [actual, expected] = await Promise.all(pair.files.map(readTensors));
    for (const name of Object.keys(expected).filter(isComputed)) {
      assertWithinUlps(floatsOf(actual[name]), floatsOf(expected[name]));
    }
  });
}

test("the converter's GGUF gives the same weights back whether it fused gate and up or not", async () => {
  assert.ok('blk.0.ffn_gate_up_exps.weight' in (await readTensors(withFusedGates)));
  const [fused, apart] = [scratchPath('fused.safetensors'), scratchPath('apart.safetensors')];
  await convert(withFusedGates, fused);
  await convert(converted[fusedCase], apart);
  assert.equal(fileHash(fused), fileHash(apart));
});
