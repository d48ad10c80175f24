import { test } from 'node:test';
import { audit, cast, convert, diff, fit, inspect, join, pack, quantize, verify } from '../../dist/index.js';
import { assertNothingWritten, refuses } from '../support/command.js';
import { toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

test('an option of the wrong kind is a usage error that names it', async () => {
  const source = toyLlama();
  const output = scratchPath('out.gguf');
  const writing = (job) => (options) => job(source, output, { type: 'q8_0', ...options });
  const reading = (job) => (options) => job(source, options);
  for (const [job, ...options] of [
    [writing(convert), { force: 'no' }, { type: 4 }, { maxShardSize: '2GB' }, { lora: ['a'] }, { part: '1/2' }],
    [writing(quantize), { tensorTypes: 'a=f16' }, { tensorTypes: [{ a: 'f16' }] }, { overrideKv: { a: 1 } }],
    [writing(quantize), { pruneLayers: '1,2' }, { includeWeights: 'attn' }],
    [(options) => cast(source, output, options), { to: 16 }, { signal: new AbortController() }],
    [(options) => pack(source, output, options), { experts: 'false' }],
    [(options) => diff(source, source, options), { tolerance: '0.1' }],
    [(options) => join(output, options), { force: 1 }],
    [reading(fit), { types: 'q4_k' }, { size: '1GB' }],
    [reading(inspect), { onWarning: true }],
    [reading(verify), { inputs: 'recipe.txt' }],
    [reading(audit), { notes: ['a=b'] }],
  ]) {
    for (const option of options) await refuses(job(option), 'usage', new RegExp(`${Object.keys(option)[0]} must be`));
  }
  await refuses(inspect(source, ['stats']), 'usage', /must be an object/);
  assertNothingWritten(output);
});
