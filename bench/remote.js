// Conversions from a loopback Hub, with and without latency. The second route's speed-up is the share that it keeps.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { formatParameters } from '../dist/text/phrases.js';
import { outputHashes } from '../test/support/long-jobs.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { BASE, compare, THREADS, weightsmith } from './compare.js';
import { randomLlama } from './models.js';

const LATENCIES_MS = [0, 100];
/** Matrices of 1 MB, as the experts of a large mixture are. */
const NARROW = { ...BASE, hidden_size: 512, intermediate_size: 1024, num_hidden_layers: 200, num_attention_heads: 8 };

async function compareLatencies(title, { folder, parameters }, types) {
  const hub = fork(new URL('hub.js', import.meta.url), [folder, ...LATENCIES_MS]);
  try {
    const [urls] = await once(hub, 'message');
    for (const type of types) {
      const outputs = urls.map(() => scratchPath('out.gguf'));
      const routes = outputs.map((output, index) => {
        const variables = [`HF_ENDPOINT=${urls[index]}`, `HF_HOME=${scratchFolder()}`, 'no_proxy=127.0.0.1'];
        const command = weightsmith('convert', 'hf://acme/tiny', output, '--type', type, '--threads', THREADS);
        const steps = [['env', '-u', 'HF_TOKEN', ...variables, ...command]];
        return { name: `${LATENCIES_MS[index]} ms on each request`, steps, outputs: [output] };
      });
      compare(`${title} from the Hub to ${type.toUpperCase()}, ${formatParameters(parameters)} parameters`, routes);
      assert.deepEqual(...outputs.map(outputHashes));
      for (const output of outputs) fs.rmSync(output);
    }
  } finally {
    hub.disconnect();
    fs.rmSync(folder, { recursive: true });
  }
}

export async function remote() {
  await compareLatencies('A Llama', randomLlama(BASE), ['q8_0', 'q4_k_m']);
  await compareLatencies('1,800 small tensors', randomLlama(NARROW), ['q8_0']);
}
