import assert from 'node:assert/strict';
import { test } from 'node:test';
import { editMetadata, getMetadata } from '../dist/index.js';
import { ggufWith } from '../test/support/gguf.js';
import { script } from './reference.js';
import { newPython } from './tools.js';

test("meta set gives each new key the type in which v0.9.0's gguf-py writes it", async () => {
  const written = JSON.parse(newPython(script('defined_keys.py'))).filter(({ key }) => key !== 'general.alignment');
  assert.ok(written.length > 200, `only ${written.length} keys`);
  const file = ggufWith({});
  const asTyped = (value) => (typeof value === 'string' ? value : JSON.stringify(value));
  const changes = written.map(({ key, value }) => ({ set: key, value: asTyped(value) }));
  assert.deepEqual((await editMetadata(file, changes)).warnings, []);
  assert.deepEqual((await getMetadata(file)).entries, written);
});
