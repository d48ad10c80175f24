// Writes test/vectors/quantize/expected.json from llama-quantize. make-vectors.js runs it.
import fs from 'node:fs';
import { fileHash } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { commandLines, LOW_BIT_LINES } from '../test/vectors/quantize/cases.js';
import { llamaProgram, run } from './tools.js';

const hashes = [...commandLines(), ...commandLines(LOW_BIT_LINES)].map(({ name, cwd, flags, type }) => {
  const output = scratchPath('out.gguf');
  run(llamaProgram('llama-quantize'), [...flags, 'in.gguf', output, type, 2], { cwd });
  return [name, fileHash(output)];
});
fs.writeFileSync(
  new URL('../test/vectors/quantize/expected.json', import.meta.url),
  `${JSON.stringify(Object.fromEntries(hashes), null, 2)}\n`,
);
