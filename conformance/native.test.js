// The C must compile without a warning, and stay within its memory under AddressSanitizer.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { availableBackEnds } from '../dist/kernels/back-end.js';
import { compile, link } from '../native/build.js';
import { scratchPath } from '../test/support/scratch.js';

const DRIVER = fileURLToPath(new URL('sanitized-searches.c', import.meta.url));
const STRICT = ['-Werror', '-Wshadow', '-Wdouble-promotion'];

test('the module compiles without a warning', () => {
  assert.doesNotThrow(() => compile(scratchPath('searches.node'), STRICT));
});

test('every search stays within its regions, on each instruction set of this processor', (context) => {
  const program = scratchPath('sanitized');
  // Without position independence, older sanitizers also run where addresses are widely randomized.
  link(['-I.', DRIVER, '-no-pie', '-o', program], [...STRICT, '-O1', '-fsanitize=address']);
  const run = (...args) => spawnSync(program, args, { encoding: 'utf8', env: { ASAN_OPTIONS: 'detect_leaks=0' } });

  const { status, stdout, stderr } = run();
  assert.equal(status, 0, stderr);
  // This also fails if the build left out the native searches.
  assert.deepEqual([...stdout.trim().split('\n'), 'wasm'], availableBackEnds());
  context.diagnostic(`Ran on ${stdout.trim().replace('\n', ' and ')}.`);
  assert.match(run('overrun').stderr, /AddressSanitizer/);
});
