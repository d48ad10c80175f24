// Writes expected.json and architectures.json in test/vectors/quantize, from llama-quantize. make-vectors.js runs it.
import fs from 'node:fs';
import path from 'node:path';
import { fileHash } from '../test/support/models.js';
import { scratchPath } from '../test/support/scratch.js';
import { ARCHITECTURE_CASES, ggufOfArchitecture, namesByType } from '../test/vectors/quantize/architectures.js';
import { commandLines, LOW_BIT_LINES, NEW_LINES } from '../test/vectors/quantize/cases.js';
import { referencePlan } from './reference.js';
import { llamaProgram, NEW_LLAMA_BIN, run } from './tools.js';

function writeVectors(name, entries) {
  const text = `${JSON.stringify(Object.fromEntries(entries), null, 2)}\n`;
  fs.writeFileSync(new URL(`../test/vectors/quantize/${name}`, import.meta.url), text);
}

function hashesFrom(program, lines) {
  return lines.map(({ name, cwd, flags, type }) => {
    const output = scratchPath('out.gguf');
    run(program, [...flags, 'in.gguf', output, type, 2], { cwd });
    return [name, fileHash(output)];
  });
}

writeVectors('expected.json', [
  ...hashesFrom(llamaProgram('llama-quantize'), [...commandLines(), ...commandLines(LOW_BIT_LINES)]),
  ...hashesFrom(path.join(NEW_LLAMA_BIN, 'llama-quantize'), commandLines(NEW_LINES)),
]);

writeVectors(
  'architectures.json',
  ARCHITECTURE_CASES.map(({ name, model, flags, type }) => {
    const { types } = referencePlan(ggufOfArchitecture(...model), type, ...flags);
    return [name, namesByType(types)];
  }),
);
