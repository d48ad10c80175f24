// Plants faults in a model's tensors, and sums up a comparison.
import { floatBytes, normalSource } from '../../examples/sample/random.js';
import { bf16Values } from './mlx.js';
import { floatsOf } from './models.js';

/** An `edit` that changes the values of each tensor whose name matches. `change` also gets its shape and all the tensors. */
export const changing = (pattern, change) => (tensors) =>
  tensors.map((tensor) => {
    if (!pattern.test(tensor.name)) return tensor;
    const values = Float32Array.from(change(valuesOf(tensor), tensor, tensors));
    return { ...tensor, data: floatBytes(values, tensor.dtype) };
  });

const valuesOf = (tensor) => (tensor.dtype === 'F32' ? floatsOf(tensor) : bf16Values(tensor));

/** A `change` by which each place takes the value at `sourceOf(row, column)`, another row and column. */
export const moving =
  (sourceOf) =>
  (values, { shape }) => {
    const columns = shape.length > 1 ? shape.at(-1) : 1;
    return values.map((_, index) => {
      const [row, column] = sourceOf(Math.floor(index / columns), index % columns);
      return values[row * columns + column];
    });
  };

/** llama.cpp's rotary permutation, for heads of `size` rows. */
export const rotary = (size) =>
  moving((row, column) => [row - (row % size) + (row % 2) * (size / 2) + Math.floor((row % size) / 2), column]);

/** A `change` that takes the values of the tensor whose name has `one` in place of `other`, or the reverse. */
export const swapping =
  (one, other) =>
  (_, { name }, tensors) => {
    const source = name.includes(one) ? name.replace(one, other) : name.replace(other, one);
    return valuesOf(tensors.find((tensor) => tensor.name === source));
  };

/** A `change` that adds noise of this share of the values' RMS. */
export const withNoise = (share) => (values) => {
  const rms = Math.sqrt(values.reduce((sum, value) => sum + value * value, 0) / values.length);
  return normalSource(99)(new Float32Array(values.length), share * rms).map((noise, index) => values[index] + noise);
};

/** An `edit` from rows of a tensor's name, the cause expected and a `change`. */
export function planting(faults) {
  const changes = new Map(faults.map(([name, , change]) => [name, change]));
  return changing({ test: (name) => changes.has(name) }, (values, tensor, tensors) =>
    changes.get(tensor.name)(values, tensor, tensors),
  );
}

export const allOf =
  (...edits) =>
  (tensors) =>
    edits.reduce((edited, edit) => edit(edited), tensors);

/** By name, the cause or else the status of each weight that fails. */
export function faultsOf({ weights }) {
  const faults = weights.filter(({ status, leftOut }) => !['identical', 'close'].includes(status) && !leftOut);
  return Object.fromEntries(faults.map(({ name, status, cause }) => [name, cause ?? status]));
}
