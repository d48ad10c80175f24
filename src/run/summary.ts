import { groupBy } from '../group-by.js';
import { valueCount } from '../tensor/encoding.js';
import { roleOf } from '../tensor/roles.js';
import type { TensorInfo } from '../tensor/weight.js';

export interface SizedTensor extends TensorInfo {
  readonly bytes: number;
}

/** The size of some of a model's tensors. */
export interface Share {
  readonly name: string;
  readonly tensors: number;
  readonly parameters: number;
  readonly bytes: number;
}

export interface Summary {
  readonly parameters: number;
  /** Of whole files. */
  readonly bytes: number;
  /** Of tensor data alone. */
  readonly bitsPerWeight: number;
  /** Largest first. */
  readonly types: readonly Share[];
  readonly roles: readonly Share[];
}

function shares(tensors: readonly SizedTensor[], nameOf: (tensor: SizedTensor) => string): Share[] {
  const all = [...groupBy(tensors, nameOf)].map(([name, members]) => ({
    name,
    tensors: members.length,
    parameters: members.reduce((sum, { shape }) => sum + valueCount(shape), 0),
    bytes: members.reduce((sum, { bytes }) => sum + bytes, 0),
  }));
  return all.sort((a, b) => b.bytes - a.bytes);
}

export function summarize(tensors: readonly SizedTensor[], files: readonly { readonly bytes: number }[]): Summary {
  const types = shares(tensors, (tensor) => tensor.dtype);
  const parameters = types.reduce((sum, share) => sum + share.parameters, 0);
  const tensorBytes = types.reduce((sum, share) => sum + share.bytes, 0);
  return {
    parameters,
    bytes: files.reduce((sum, file) => sum + file.bytes, 0),
    bitsPerWeight: parameters === 0 ? 0 : (8 * tensorBytes) / parameters,
    types,
    roles: shares(tensors, (tensor) => roleOf(tensor.name)),
  };
}
