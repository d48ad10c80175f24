// docs/reference/formats.md must say what the registries say.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { QUANT_METHODS } from '../../dist/quant/index.js';
import { everyEncoding } from '../../dist/tensor/encoding.js';

/** Forms that values take only in memory, and the one that repacking writes. */
const INTERNAL = /^(GRID|FP4|NF4|DECODED_\w+|MXFP4_MLX)$/;

const [table] = fs
  .readFileSync(new URL('../../docs/reference/formats.md', import.meta.url), 'utf8')
  .match(/(^\|.*\r?\n)+/m);
const namesIn = (cell) => [...cell.matchAll(/`([^`]+)`/g)].map(([, name]) => name);
const rows = table
  .trim()
  .split('\n')
  .slice(2)
  .map((line) => {
    const [, , methods, types, decoded, written] = line.split('|').map((cell) => cell.trim());
    const patterns = namesIn(types).map((type) => new RegExp(`^${type.replace('*', '.*')}$`));
    return { methods: namesIn(methods), patterns, decoded, written };
  });
const encodings = everyEncoding().filter(({ name }) => !INTERNAL.test(name));

test('each encoding is in one row, which says whether it is decoded and written', () => {
  for (const { name, decodes, encodes, finishing } of encodings) {
    const own = rows.filter(({ patterns }) => patterns.some((pattern) => pattern.test(name)));
    const expected = [decodes ? 'Yes' : 'No', encodes || finishing ? 'Yes' : 'Copied'];
    assert.deepEqual(
      own.map(({ decoded, written }) => [decoded, written]),
      [expected],
      name,
    );
  }
});

test('each type in the table exists', () => {
  for (const pattern of rows.flatMap(({ patterns }) => patterns)) {
    assert.ok(
      encodings.some(({ name }) => pattern.test(name)),
      `${pattern}`,
    );
  }
});

test('the methods are those that are read', () => {
  assert.deepEqual(rows.flatMap(({ methods }) => methods).sort(), [...QUANT_METHODS.keys()].sort());
});
