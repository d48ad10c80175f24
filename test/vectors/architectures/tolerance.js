import assert from 'node:assert/strict';

/** Made with exp, which torch rounds in its own way. */
export const isComputed = (name) => name.endsWith('.ssm_a');

export function assertWithinUlps(actual, expected) {
  assert.equal(actual.length, expected.length);
  for (const [index, value] of expected.entries()) {
    assert.ok(Math.abs(actual[index] / value - 1) <= 4 * 2 ** -23, `${actual[index]} is not ${value}`);
  }
}
