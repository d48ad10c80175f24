// Makes a small random Llama, then inspects and quantizes it with the real command. Needs no network.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { llamaConfig, llamaShapes, randomTensors, writeModel } from './sample/model.js';

const command = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const cwd = fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-demo-'));

function weightsmith(...words) {
  console.log(`\n$ weightsmith ${words.join(' ')}`);
  execFileSync(process.execPath, [command, ...words], { cwd, stdio: 'inherit' });
}

const config = llamaConfig({ hidden_size: 512, intermediate_size: 1536, num_hidden_layers: 4 });
writeModel(path.join(cwd, 'sample-llama'), config, randomTensors(llamaShapes(config)), 2);

weightsmith('inspect', 'sample-llama');
weightsmith('convert', 'sample-llama', 'sample.gguf', '--type', 'q4_k_m');
weightsmith('inspect', 'sample.gguf');
console.log(`\nThe sample, its GGUF and the receipt are in ${cwd}`);
