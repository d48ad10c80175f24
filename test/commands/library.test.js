// Calls that TypeScript would refuse, as a JavaScript program may make them.
import { test } from 'node:test';
import {
  audit,
  cast,
  convert,
  diff,
  fit,
  getMetadata,
  inspect,
  join,
  pack,
  quantize,
  verify,
} from '../../dist/index.js';
import { assertNothingWritten, refuses } from '../support/command.js';
import { toGguf, toyLlama } from '../support/models.js';
import { scratchPath } from '../support/scratch.js';

const source = toyLlama();

test('an argument of the wrong kind is a usage error, and nothing is written', async () => {
  const output = scratchPath('out.gguf');
  const { file } = await toGguf(source);
  await refuses(inspect(), 'usage', /The source must be/);
  await refuses(convert(source, { type: 'f16' }), 'usage', /The destination must be/);
  await refuses(convert(source, output, 'q4_k_m'), 'usage', /The options must be an object/);
  await refuses(quantize(file, output), 'usage', /needs a type/);
  await refuses(quantize(file, output, 'q4_k_m'), 'usage', /needs a type/);
  await refuses(getMetadata(file, 'general.name'), 'usage', /must be a list/);
  assertNothingWritten(output);
});

test('every job refuses options that are not an object', async () => {
  const output = scratchPath('out');
  for (const options of [null, 'f16']) {
    for (const job of [audit, fit, inspect, join, verify]) {
      await refuses(job(source, options), 'usage', /The options must be an object/);
    }
    for (const job of [cast, convert, diff, pack]) {
      await refuses(job(source, output, options), 'usage', /The options must be an object/);
    }
  }
  assertNothingWritten(output);
});
