import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from '../dist/index.js';
import { valueCount } from '../examples/sample/model.js';
import { decoded, publishedFolder, VECTORS } from './support/quantized-sources.js';
import { CASES } from './vectors/quantized-sources/cases.js';

for (const [name, { type, shape }] of Object.entries(CASES)) {
  test(`${name} is one weight of ${type}, with its library's values`, async () => {
    const folder = await publishedFolder(name);
    const { types, parameters, warnings } = await inspect(folder);
    assert.deepEqual([types.map((each) => each.name), parameters, warnings], [[type], valueCount(shape), []]);
    assert.deepEqual(await decoded(folder, VECTORS[name].floatType), VECTORS[name].digests);
  });
}
