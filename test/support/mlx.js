import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { convert } from '../../dist/index.js';
import { writeModel } from '../../examples/sample/model.js';
import { toyModel } from '../vectors/architectures/cases.js';
import { readTensors } from './models.js';
import { scratchFile, scratchPath } from './scratch.js';

export const jsonIn = (folder, name) => JSON.parse(fs.readFileSync(path.join(folder, name), 'utf8'));

/** The job's result, with the `folder` that it wrote. */
export async function toFolder(source, options, job = convert) {
  const folder = scratchPath('out');
  return { folder, ...(await job(source, folder, options)) };
}

export const recipeFile = (...lines) => scratchFile('recipe.txt', lines.join('\n'));

/** A BF16 Qwen3.5 mixture of three experts, whose rows all fit groups of 64. */
export const toyExperts = ({ settings, edit } = {}) =>
  toyModel('qwen35Moe', {
    settings: { moe_intermediate_size: 64, shared_expert_intermediate_size: 128, ...settings },
    edit,
  });

/** A copy of a model in one file, after `edit` has changed its tensors by name and its config in place. */
export async function edited(folder, edit) {
  const [tensors, config] = [await readTensors(folder), jsonIn(folder, 'config.json')];
  edit(tensors, config);
  const list = Object.entries(tensors).map(([name, tensor]) => ({ name, ...tensor }));
  return writeModel(scratchPath('edited'), config, list);
}

export function bf16Values({ data }) {
  const words = Uint32Array.from(new Uint16Array(new Uint8Array(data).buffer), (word) => word << 16);
  return new Float32Array(words.buffer);
}

/** Reads a module bit by bit, lowest first, and checks that each value is within `steps` of the one expected. */
export function assertHolds(tensors, module, bits, expected, steps = 1.5) {
  const codes = tensors[`${module}.weight`].data;
  const [scales, biases] = ['scales', 'biases'].map((part) => bf16Values(tensors[`${module}.${part}`]));
  assert.equal(8 * codes.length, bits * expected.length, module);
  for (const [index, value] of expected.entries()) {
    let code = 0;
    for (let bit = 0; bit < bits; bit++) {
      const position = index * bits + bit;
      code |= ((codes[position >> 3] >> (position & 7)) & 1) << bit;
    }
    const group = Math.floor((index * scales.length) / expected.length);
    const error = Math.abs(code * scales[group] + biases[group] - value);
    if (error > steps * Math.abs(scales[group])) assert.fail(`${module}[${index}] is off by ${error}`);
  }
}
