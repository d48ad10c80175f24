import fs from 'node:fs';
import { convert } from '../../dist/index.js';
import { writeJson, writeShards } from '../../examples/sample/safetensors.js';
import { CASES, valueDigests } from '../vectors/quantized-sources/cases.js';
import { readTensors } from './models.js';
import { scratchFolder, scratchPath } from './scratch.js';

export const VECTORS = JSON.parse(
  fs.readFileSync(new URL('../vectors/quantized-sources/packed.json', import.meta.url)),
);

/** A case's tensors, as its library packed them. */
export async function publishedTensors(name) {
  const file = scratchPath('packed.safetensors');
  fs.writeFileSync(file, VECTORS[name].file, 'base64');
  return Object.entries(await readTensors(file)).map(([tensor, stored]) => ({ name: tensor, ...stored }));
}

export function folderWith(tensors, quantization) {
  const folder = scratchFolder();
  writeJson(folder, 'config.json', { quantization_config: quantization });
  writeShards(folder, tensors, 1);
  return folder;
}

/** `settings` change the case's config, and `edit` its list of tensors. */
export async function publishedFolder(name, settings = {}, edit = (tensors) => tensors) {
  return folderWith(edit(await publishedTensors(name)), { ...CASES[name].config, ...settings });
}

/** The digests of a model, once converted to a float type. */
export async function decoded(folder, floatType) {
  const file = scratchPath('floats.safetensors');
  await convert(folder, file, { type: floatType.toLowerCase(), threads: 1 });
  return valueDigests(file);
}
