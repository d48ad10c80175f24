import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Kernels } from '../../dist/kernels/kernels.js';
import { encodingOf, everyEncoding } from '../../dist/tensor/encoding.js';
import '../../dist/quant/index.js';
import { surelyFinite } from '../../dist/tensor/load-values.js';

const BLOCKS = 2;
/** Two of these bytes make a large f16, and with any of the others as the second an infinity or a NaN. */
const FINITE_BYTE = 0x7b;
const NON_FINITE_BYTES = [0x7c, 0xff];

test('blocks pass as finite without decoding exactly when they decode to finite values', () => {
  const kernels = new Kernels();
  const known = everyEncoding().filter(({ name, blockBytes }) => surelyFinite(name, new Uint8Array(blockBytes)));
  assert.ok(known.some(({ name }) => name === 'Q6_K'));
  for (const { name, blockBytes, blockValues } of known) {
    const count = BLOCKS * blockValues;
    const at = kernels.reserve({ blocks: BLOCKS * blockBytes, floats: 4 * count });
    const blocks = kernels.bytes(at.blocks, BLOCKS * blockBytes);
    for (const byte of NON_FINITE_BYTES) {
      for (const position of blocks.keys()) {
        blocks.fill(FINITE_BYTE)[position] = byte;
        kernels.decode(encodingOf(name), at.blocks, at.floats, count);
        const decodesFinite = kernels.floats(at.floats, count).every(Number.isFinite);
        assert.equal(surelyFinite(name, blocks), decodesFinite, `${name}, byte ${position}`);
      }
    }
  }
});
