// What llm-compressor, transformers and MLX make of a folder, in the types that servers and MLX's modes load.
import assert from 'node:assert/strict';
import { readTensors } from '../test/support/models.js';
import { scratchFile, scratchFolder } from '../test/support/scratch.js';
import { script } from './reference.js';
import { compressorPython, newPython } from './tools.js';

const jobFile = (jobs) => scratchFile('jobs.json', JSON.stringify(jobs));

/** llm-compressor logs to stdout as it is imported. */
const lastLine = (text) => text.trimEnd().split('\n').at(-1);

export const askCompressor = (jobs) =>
  JSON.parse(lastLine(compressorPython(script('served_reference.py'), jobFile(jobs))));
export const askMlx = (jobs) => JSON.parse(newPython(script('mlx_modes.py'), jobFile(jobs)));

function groupOf(type) {
  if (type.startsWith('fp8')) return 1;
  return Number(/-g(\d+)/.exec(type)?.[1] ?? { nvfp4a16: 16, mxfp4a16: 32 }[type] ?? 128);
}

/** llm-compressor must be told what to leave alone: what `spared` matches, and the rows that its groups do not divide. */
export async function quantizingJob(source, type, spared = /^$/) {
  const left = Object.entries(await readTensors(source)).filter(
    ([name, { shape }]) => spared.test(name) || shape.length === 1 || shape.at(-1) % groupOf(type) !== 0,
  );
  const ignore = left.map(([name]) => name.replace(/\.weight$/, ''));
  return { action: 'quantize', source, type, ignore, folder: scratchFolder(), decoded: scratchFolder() };
}

/** Fills each job's `folder`, and for MLX's modes its `decoded`. */
export function quantizeByReference(jobs) {
  const isMlx = ({ type }) => type.startsWith('mlx-');
  askMlx(jobs.filter(isMlx));
  for (const { error } of askCompressor(jobs.filter((job) => !isMlx(job)))) assert.equal(error, undefined);
}
