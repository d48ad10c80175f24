import assert from 'node:assert/strict';
import { test } from 'node:test';
import { diff, list } from '../../dist/index.js';
import { valueCount } from '../../examples/sample/model.js';
import { commandLine } from '../support/command-line.js';
import { toFolder } from '../support/mlx.js';
import { fingerprints, toGguf } from '../support/models.js';
import { modelOf, readVector, settingsOf, sumTensors, VECTOR_NAMES } from '../vectors/families/index.js';

/** The converter's keys in which we depart from it. docs/reference/architectures.md says why. */
const DEPARTURES = { qwen4_exp_text: ['attention.compress_ratios'] };

for (const name of VECTOR_NAMES) {
  test(`${name} has the converter's tensors and settings`, async () => {
    const vector = readVector(name);
    const { file } = await toGguf(modelOf(vector), { type: 'f32' });

    const tensors = await sumTensors(file);
    assert.deepEqual(
      tensors.map(({ description }) => description),
      Object.keys(vector.gguf.sums),
    );
    for (const { description, sum, norm } of tensors) {
      assert.ok(Math.abs(sum - vector.gguf.sums[description]) <= 1e-5 * norm, description);
    }

    // The converter may state that there are no such layers.
    const settings = { nextn_predict_layers: 0, ...(await settingsOf(file)) };
    const differing = Object.entries(vector.gguf.settings).filter(
      ([key, value]) => String(value) !== String(settings[key]),
    );
    assert.deepEqual(
      differing.map(([key]) => key),
      DEPARTURES[name] ?? [],
    );
  });
}

test('`list architectures` has every family that has a vector, and those that are refused', async () => {
  const { architectures, refused } = await list('architectures');
  for (const name of VECTOR_NAMES) {
    const { config, gguf } = readVector(name);
    const isListed = architectures.some(
      (each) => each.modelTypes.includes(config.model_type) && each.gguf.includes(gguf.settings.architecture),
    );
    assert.ok(isListed, name);
  }
  assert.ok(refused.some(({ name }) => name === 'Gemma 3n'));
  assert.match((await commandLine(['list', 'architectures'])).stdout, /^gpt-oss +gpt-oss +yes +gpt_oss$/m);
  assert.equal((await commandLine(['list', 'families'])).status, 2);
});

test("gpt-oss keeps its experts' MXFP4 codes to GGUF and back", async () => {
  const { config, shapes } = readVector('gpt_oss');
  const isExperts = ({ name }) => /experts\.\w+_proj$/.test(name);
  const bytes = (name, shape, at) => ({
    name,
    dtype: 'U8',
    shape,
    data: Buffer.from(Array.from({ length: valueCount(shape) }, (_, place) => at(place))),
  });
  const inBlocks = ({ name, shape: [experts, columns, rows] }) => [
    bytes(`${name}_blocks`, [experts, rows, columns / 32, 16], (place) => (place * 37) % 251),
    bytes(`${name}_scales`, [experts, rows, columns / 32], (place) => 120 + (place % 5)),
  ];
  const source = modelOf({ config: { ...config, quantization_config: { quant_method: 'mxfp4' } }, shapes }, (tensors) =>
    tensors.flatMap((tensor) => (isExperts(tensor) ? inBlocks(tensor) : [tensor])),
  );
  const { file } = await toGguf(source);
  assert.match((await fingerprints(file))['blk.0.ffn_gate_exps.weight'], /^MXFP4 /);
  const { folder } = await toFolder(file, { to: 'hf' });
  const [before, after] = [await fingerprints(source), await fingerprints(folder)];
  for (const name of Object.keys(before).filter((each) => /_(blocks|scales)$/.test(each))) {
    assert.equal(after[name], before[name], name);
  }
  assert.equal((await diff(source, file)).differs, false);
});
