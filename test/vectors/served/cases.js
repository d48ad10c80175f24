// The matrices whose quantization by llm-compressor, transformers and MLX is kept in expected.json.

import path from 'node:path';
import { convert } from '../../../dist/index.js';
import { writeModel } from '../../../examples/sample/model.js';
import { floatBytes, normalSource } from '../../../examples/sample/random.js';
import { writeSafetensors } from '../../../examples/sample/safetensors.js';
import { fingerprints, sha256 } from '../../support/models.js';
import { scratchPath } from '../../support/scratch.js';

export const SERVED_TYPES = ['fp8', 'fp8-block', 'w8a16', 'w4a16', 'w4a16-g32', 'nvfp4a16', 'mxfp4a16'];
export const MLX_MODES = ['mlx-mxfp4', 'mlx-mxfp8', 'mlx-nvfp4'];
export const FLOAT_TYPES = ['BF16', 'F16', 'F32'];

const ROW = 256;
const MIDPOINTS = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 0.5, 1.5, 4.5, 5.5];

/** Rows of zeros, of −0, of tiny values, of ties, and of magnitudes on both sides of a power of two. */
function withEdges(values) {
  const row = (index) => values.subarray(index * ROW, (index + 1) * ROW);
  row(0).fill(0);
  row(1).fill(-0, 0, 200);
  for (const [index, factor] of [1e-2, 1e-3, 1e-4, 1e-5, 1e-20, 1e-30].entries()) {
    row(2 + index).set(row(2 + index).map((value) => value * factor));
  }
  for (const [index, largest] of [6, 7.5, 448, 127.5].entries()) {
    const ties = (column) => (column % 16 === 0 ? largest : MIDPOINTS[column % MIDPOINTS.length]);
    row(10 + index).set(row(10 + index).map((_, column) => (ties(column) * (column % 3 === 1 ? -1 : 1)) / 1024));
  }
  for (const [index, largest] of [1, 1.4921875, 1.5, 1.5078125, 1.7421875, 1.75, 1.7578125, 1.9921875].entries()) {
    row(14)[32 * index] = -largest / 8;
  }
  return values;
}

/** A module's name, its shape and the spread of its values. Servers join the first three, and the next two. */
const MATRICES = [
  ['attention.q_proj', [128, ROW], 0.02],
  ['attention.k_proj', [128, ROW], 0.3],
  ['attention.v_proj', [128, ROW], 0.001],
  ['mlp.gate_proj', [256, 128], 0.05],
  ['mlp.up_proj', [256, 128], 0.02],
  ['edges', [128, ROW], 0.02],
  ['zeros', [128, 128], 0],
  ['large', [128, 128], 300],
  ['ragged_rows', [33, 384], 0.02],
  ['ragged_columns', [128, 96], 0.02],
  ['odd', [5, 77], 0.02],
];

/** A folder of an architecture that nobody knows. For a `type` of MLX's it is MLX's own. `more` are further entries like those above. */
export async function matrices(dtype, type, more = []) {
  const fill = normalSource(11);
  const stored = dtype === 'BF16' ? dtype : 'F32';
  const tensors = [...MATRICES, ...more].map(([module, shape, spread]) => {
    const values = fill(new Float32Array(shape[0] * shape[1]), spread);
    const data = floatBytes(module === 'edges' ? withEdges(values) : values, stored);
    return { name: `${module}.weight`, dtype: stored, shape, data };
  });
  const folder = writeModel(scratchPath('matrices'), { model_type: 'matrices' }, tensors);
  const metadata = { format: MLX_MODES.includes(type) ? 'mlx' : 'pt' };
  writeSafetensors(path.join(folder, 'model.safetensors'), tensors, { metadata });
  if (dtype === stored) return folder;
  const cast = scratchPath('matrices');
  await convert(folder, cast, { type: dtype });
  return cast;
}

/** One digest of all the tensors' names, types, shapes and bytes. */
export const digestOf = async (location) =>
  sha256(JSON.stringify(Object.entries(await fingerprints(location)).sort())).slice(0, 16);
