// The decoders of the lattice types, and of the ggml types that are read but not written.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { convert, inspect } from '../../dist/index.js';
import { GGML_TYPE_IDS } from '../../dist/quant/ggml/index.js';
import { encodingOf } from '../../dist/tensor/encoding.js';
import { ggufWith } from '../support/gguf.js';
import { floatsOf, readTensors } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';
import { comparableBytes, DECODER_EXPECTED, decode, digest, EXPECTED } from '../vectors/kernels/harness.js';
import { NOISE_BLOCKS, PACKED_DISTRIBUTIONS, sampleBytes } from '../vectors/kernels/inputs.js';

for (const [type, { blockValues, blockBytes, ...expected }] of Object.entries(DECODER_EXPECTED)) {
  const decodeAll = (blocks, options) => decode(type, blocks, (blocks.length / blockBytes) * blockValues, options);

  describe(type, () => {
    test('decodes the blocks that libggml packed as it does', () => {
      assert.equal(digest(decodeAll(Buffer.from(expected.packed, 'base64'))), expected.decoded);
    });

    test('decodes random bytes as libggml does', () => {
      const values = decodeAll(sampleBytes(NOISE_BLOCKS * blockBytes));
      assert.equal(digest(comparableBytes(values)), expected.decodedNoise);
    });

    test('gives the same values for any number of blocks, at any alignment', () => {
      const noise = sampleBytes(16 * blockBytes);
      const all = decodeAll(noise);
      for (let blocks = 0; blocks < 16; blocks++) {
        const some = decodeAll(noise.subarray(0, blocks * blockBytes), { misalignment: blocks });
        assert.deepEqual(some, all.subarray(0, blocks * blockValues), `${blocks} blocks`);
      }
    });
  });
}

test('every quantized GGUF type has a decoder, and the block size that libggml gives it', () => {
  const quantized = [...GGML_TYPE_IDS.keys()].map(encodingOf).filter(({ kind }) => kind === 'quantized');
  for (const { name, decodes, blockValues, blockBytes } of quantized) {
    const expected = EXPECTED[name] ?? DECODER_EXPECTED[name];
    assert.deepEqual([decodes, blockValues, blockBytes], [true, expected.blockValues, expected.blockBytes], name);
  }
});

test('a GGUF of these types is measured, and converted to their values', async () => {
  // F8_E4M3 stays within GGUF.
  const quantized = Object.entries(DECODER_EXPECTED).filter(([name]) => name !== 'F8_E4M3');
  const tensors = quantized.map(([name, { packed }]) => ({
    name,
    shape: [PACKED_DISTRIBUTIONS.length, 256],
    type: GGML_TYPE_IDS.get(name),
    data: Buffer.from(packed, 'base64'),
  }));
  const source = ggufWith({ tensors });
  const output = scratchPath('out.safetensors');
  await convert(source, output, { type: 'f32' });
  const converted = await readTensors(output);
  const { files } = await inspect(source, { stats: true });
  assert.equal(files[0].tensors.length, tensors.length);
  for (const { name, stats } of files[0].tensors) {
    assert.equal(digest(converted[name].data), DECODER_EXPECTED[name].decoded, name);
    assert.equal(stats.max, Math.max(...floatsOf(converted[name])), name);
  }
});
