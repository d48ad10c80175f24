// Small adapters, and their merges by plain arithmetic.
import path from 'node:path';
import { valueCount } from '../../examples/sample/model.js';
import { floatBytes } from '../../examples/sample/random.js';
import { writeJson, writeSafetensors } from '../../examples/sample/safetensors.js';
import { scratchFolder } from './scratch.js';

/** Multiples of 1/64, whose products and sums are exact in f32. */
export function steps(name, shape, seed = name.length + name.charCodeAt(name.length - 8)) {
  const values = Float32Array.from(
    { length: valueCount(shape) },
    (_, index) => (((index * index + seed * index) % 251) % 17) - 8,
  );
  const scaled = values.map((value) => value / 64);
  return { name, dtype: 'F32', shape, values: scaled, data: floatBytes(scaled, 'F32') };
}

export const peftPair = (module, outputs, inputs, rank = 4) => [
  steps(`base_model.model.${module}.lora_A.weight`, [rank, inputs]),
  steps(`base_model.model.${module}.lora_B.weight`, [outputs, rank]),
];

function adapterFolder(file, tensors, config) {
  const folder = scratchFolder();
  writeJson(folder, 'adapter_config.json', config);
  writeSafetensors(path.join(folder, file), tensors);
  return folder;
}

/** Its scale is 2 at rank 4. */
export const peftAdapter = (tensors, config) =>
  adapterFolder('adapter_model.safetensors', tensors, { peft_type: 'LORA', r: 4, lora_alpha: 8, ...config });

export const mlxAdapter = (tensors, config) =>
  adapterFolder('adapters.safetensors', tensors, { lora_parameters: { rank: 4, scale: 2 }, ...config });

export function transposed({ shape: [rows, columns], values, ...rest }) {
  const moved = values.map((_, index) => values[(index % rows) * columns + Math.floor(index / rows)]);
  return { ...rest, shape: [columns, rows], values: moved, data: floatBytes(moved, 'F32') };
}

/** base + scale × left · right */
export function plusProduct(base, left, right, scale = 2) {
  const [rank, columns] = right.shape;
  return base.map((value, index) => {
    const [row, column] = [Math.floor(index / columns), index % columns];
    let sum = 0;
    for (let k = 0; k < rank; k++) sum += left.values[row * rank + k] * right.values[k * columns + column];
    return value + scale * sum;
  });
}
