// `inspect` of a local sharded model, against the start-up of Node alone.
import fs from 'node:fs';
import { llamaConfig, llamaShapes, writeTokenizer } from '../examples/sample/model.js';
import { writeJson } from '../examples/sample/safetensors.js';
import { scratchFolder } from '../test/support/scratch.js';
import { writeSparseShards } from '../test/support/sparse.js';
import { printTable, timeInTurns, weightsmith } from './compare.js';

/** Llama 3 8B's. */
const SIZES = {
  hidden_size: 4096,
  intermediate_size: 14336,
  num_hidden_layers: 32,
  num_attention_heads: 32,
  num_key_value_heads: 8,
  vocab_size: 128256,
};
const SHARDS = 4;
const ROUNDS = 21;

export function inspect() {
  const folder = scratchFolder();
  const config = llamaConfig(SIZES);
  const shapes = llamaShapes(config);
  writeJson(folder, 'config.json', config);
  writeTokenizer(folder);
  writeSparseShards(folder, shapes, SHARDS);
  const routes = [[process.execPath, '-e', '0'], weightsmith('inspect', folder)].map((step) => ({ steps: [step] }));
  const [bare, ours] = timeInTurns(routes, ROUNDS).map(({ seconds }) => 1000 * seconds);
  printTable(
    `inspect, ${shapes.length} tensors in ${SHARDS} shards`,
    ['Route', 'Milliseconds'],
    [
      ['node -e 0', Math.round(bare)],
      ['Three times that, and 100 ms', Math.round(3 * bare + 100)],
      ['weightsmith inspect', Math.round(ours)],
    ],
  );
  fs.rmSync(folder, { recursive: true });
}
