import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fit } from '../dist/index.js';
import { ggufMatrix, importanceEntries } from '../test/support/imatrix.js';
import { fingerprints, toGguf, toyLlama } from '../test/support/models.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { referenceQuantize } from './reference.js';

process.env.XDG_CACHE_HOME = scratchFolder();

test("llama-quantize makes the same tensors from fit's recipe", async () => {
  const source = toyLlama({ config: { intermediate_size: 96 } });
  const floats = await toGguf(source);
  const imatrix = ggufMatrix(importanceEntries(floats.files[0].tensors));
  for (const bpw of [3.6, 12]) {
    const recipe = scratchPath('recipe.txt');
    const { tensors, types } = await fit(source, { bpw, imatrix, output: recipe });
    assert.ok(types.length >= 3);
    const theirs = await fingerprints(
      referenceQuantize(floats.file, 'q8_0', '--imatrix', imatrix, '--tensor-type-file', recipe),
    );
    for (const { name, dtype } of tensors) assert.equal(theirs[name].split(' ')[0], dtype, name);
    assert.deepEqual(await fingerprints((await toGguf(source, { recipe, imatrix })).file), theirs);
  }
});
