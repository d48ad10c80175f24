import assert from 'node:assert/strict';
import { test } from 'node:test';
import { scalarValue } from '../../dist/containers/gguf/values.js';
import { typeNameWarnings } from '../../dist/jobs/convert/destination-name.js';
import { keyTypeWarnings } from '../../dist/jobs/meta/changes.js';
import { checkOptionTypes } from '../../dist/jobs/option-types.js';

test('an option of the wrong kind is a usage error', () => {
  assert.throws(() => checkOptionTypes({ force: 'no' }), { code: 'usage', message: /force must be true or false/ });
});

test('a name that promises another type is warned of', () => {
  const plan = { files: [{ tensors: [{ dtype: 'BF16', shape: [256, 256] }] }] };
  const [{ message }] = typeNameWarnings({ destination: { location: 'smol-Q4_K_M.gguf' }, to: 'gguf' }, plan);
  assert.match(message, /--type q4_k_m/);
});

test('a key of the wrong kind is warned of', () => {
  assert.equal(keyTypeWarnings(new Map([['general.sampling.temp', scalarValue('uint32', 1)]]))[0].code, 'key-type');
});
