import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { convert, inspect } from '../../dist/index.js';
import {
  gpt2Config,
  gpt2Shapes,
  llamaConfig,
  llamaShapes,
  randomTensors,
  valueCount,
  writeModel,
} from '../../examples/sample/model.js';
import { floatBytes } from '../../examples/sample/random.js';
import { writeSafetensors } from '../../examples/sample/safetensors.js';
import { scratchPath } from './scratch.js';

const unchanged = (tensors) => tensors;

/** Most toys have the same few tensors, and larger ones are used once. */
const MOST_KEPT_VALUES = 2_000_000;
const keptTensors = new Map();

/** What `randomTensors` gives, as a copy that may be changed. */
function toyTensors(shapes, dtype) {
  const values = shapes.reduce((sum, [, shape]) => sum + valueCount(shape), 0);
  if (values > MOST_KEPT_VALUES) return randomTensors(shapes, dtype);
  const key = JSON.stringify([shapes, dtype]);
  if (!keptTensors.has(key)) keptTensors.set(key, randomTensors(structuredClone(shapes), dtype));
  const copyOf = (tensor) => ({
    ...tensor,
    shape: [...tensor.shape],
    data: Buffer.from(new Uint8Array(tensor.data).buffer),
  });
  return keptTensors.get(key).map(copyOf);
}

/** A two-layer Llama folder. `edit` may change the list of tensors, and `written` what only config.json says. */
export function toyLlama({ config = {}, written = {}, edit = unchanged, dtype = 'BF16', shards = 1 } = {}) {
  const full = llamaConfig(config);
  return writeModel(scratchPath('llama'), { ...full, ...written }, edit(toyTensors(llamaShapes(full), dtype)), shards);
}

export function toyGpt2({ config = {}, edit = unchanged, dtype = 'F32' } = {}) {
  const full = gpt2Config(config);
  return writeModel(scratchPath('gpt2'), full, edit(toyTensors(gpt2Shapes(full), dtype)));
}

/** An `edit` that overwrites the first values of one tensor. */
export const startingWith = (name, values) => (tensors) => {
  const tensor = tensors.find((each) => each.name === name);
  tensor.data.set(floatBytes(Float32Array.from(values), tensor.dtype));
  return tensors;
};

export const floatTensor = (name, shape, values, dtype = 'F32') => ({
  name,
  dtype,
  shape,
  data: floatBytes(Float32Array.from(values), dtype),
});

export const safetensorsWith = (tensors, options) => writeSafetensors(scratchPath('in.safetensors'), tensors, options);

/** Every tensor of a file or folder by name, with its `data`. */
export async function readTensors(location) {
  const { files } = await inspect(location);
  const folder = fs.statSync(location).isDirectory() ? location : path.dirname(location);
  const entries = files.flatMap((file) => {
    const bytes = fs.readFileSync(path.join(folder, file.name));
    return file.tensors.map(({ name, dtype, shape, offset, bytes: size }) => [
      name,
      { dtype, shape, data: bytes.subarray(offset, offset + size) },
    ]);
  });
  return Object.fromEntries(entries);
}

export const floatsOf = ({ data }) => new Float32Array(new Uint8Array(data).buffer);
export const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
export const fileHash = (file) => sha256(fs.readFileSync(file));

/** Name to "TYPE shape hash", the form in which the reference tools' results are kept. */
export async function fingerprints(location) {
  const tensors = Object.entries(await readTensors(location));
  return Object.fromEntries(
    tensors.map(([name, { dtype, shape, data }]) => [name, `${dtype} ${shape.join('x')} ${sha256(data).slice(0, 10)}`]),
  );
}

/** The job's result, with the `file` that it wrote. */
export async function toGguf(source, options) {
  const file = scratchPath('out.gguf');
  return { file, ...(await convert(source, file, options)) };
}
