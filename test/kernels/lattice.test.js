// The encoders of IQ1, IQ2 and IQ3.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { describe, test } from 'node:test';
import { quantTypeOf } from '../../dist/quant/index.js';
import { describeOnBackEnds } from '../support/back-ends.js';
import { bytesOf, digest, encodedBytes, encodeWeighted } from '../vectors/kernels/harness.js';
import { sampleImportance, sampleValues } from '../vectors/kernels/inputs.js';
import { encodeLattice, LATTICE_TYPES, latticeInputs, VECTOR_ROWS } from '../vectors/kernels/lattice.js';

const EXPECTED = JSON.parse(fs.readFileSync(new URL('../vectors/kernels/lattice.json', import.meta.url)));
const { values, importances } = latticeInputs(VECTOR_ROWS);
const gaussian = sampleValues('gaussian', 15 * 256);

for (const type of LATTICE_TYPES) {
  const describeType = type.startsWith('IQ1') ? describe : describeOnBackEnds;
  describeType(type, () => {
    test('needs importance if libggml does', () => {
      assert.equal(quantTypeOf(type).importance === 'required', !('none' in EXPECTED[type]));
    });

    // Where libggml aborts, on values whose errors overflow, there are no bytes to compare. Ours must still return.
    for (const [kind, { encoded, aborts }] of Object.entries(EXPECTED[type])) {
      test(`encodes every distribution as libggml does, under the importance "${kind}"`, () => {
        const all = Object.entries(values).map(([name, rows]) => [name, encodeLattice(type, rows, importances[kind])]);
        const comparable = all.filter(([name]) => !aborts.includes(name)).map(([, blocks]) => blocks);
        assert.equal(digest(Buffer.concat(comparable)), encoded);
      });
    }

    test('gives a row the same bytes alone as among others, at any width and alignment', () => {
      for (let blocks = 1; blocks <= 5; blocks++) {
        const columns = blocks * 256;
        const importance = sampleImportance('realistic', columns);
        const rows = [0, 1, 2].map((row) => gaussian.subarray(row * columns, (row + 1) * columns));
        const apart = Buffer.concat(rows.map((row) => encodeWeighted(type, row, importance)));
        const together = encodeWeighted(type, gaussian.subarray(0, 3 * columns), importance, { misalignment: blocks });
        assert.deepEqual(bytesOf(together), apart, `rows of ${blocks} blocks`);
      }
    });

    test('keeps the effect of NaN and infinity within their blocks', () => {
      const importance = sampleImportance('realistic', 256);
      const damaged = gaussian.slice(0, 1024);
      damaged.fill(NaN, 0, 256).set([Infinity, 1, -Infinity, NaN], 300);
      const rest = encodeWeighted(type, damaged, importance).subarray(encodedBytes(type, 512));
      assert.deepEqual(rest, encodeWeighted(type, damaged.subarray(512), importance));
    });
  });
}
