import assert from 'node:assert/strict';
import fs from 'node:fs';
import { writeJson, writeShards } from '../../examples/sample/safetensors.js';
import { CASES, valueDigests } from '../vectors/quantized-sources/cases.js';
import { readTensors } from './models.js';
import { scratchFolder, scratchPath } from './scratch.js';

const VECTORS = JSON.parse(fs.readFileSync(new URL('../vectors/quantized-sources/packed.json', import.meta.url)));

/** A case's tensors, as its library packed them. */
export async function publishedTensors(name) {
  const file = scratchPath('packed.safetensors');
  fs.writeFileSync(file, VECTORS[name].file, 'base64');
  return Object.entries(await readTensors(file)).map(([tensor, stored]) => ({ name: tensor, ...stored }));
}

export function quantizedFolder(tensors, quantization) {
  const folder = scratchFolder();
  writeJson(folder, 'config.json', { quantization_config: quantization });
  writeShards(folder, tensors, 1);
  return folder;
}

/** `settings` change the case's config, and `edit` its list of tensors. */
export async function publishedFolder(name, settings = {}, edit = (tensors) => tensors) {
  return quantizedFolder(edit(await publishedTensors(name)), { ...CASES[name].config, ...settings });
}

/** Asserts that a model holds the values that the library unpacked from a case. */
export async function assertHoldsCase(location, name) {
  const { floatType, digests } = VECTORS[name];
  assert.deepEqual(await valueDigests(location, floatType), digests);
}
