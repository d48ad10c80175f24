import { LATTICE_TYPES } from '../test/vectors/kernels/lattice.js';
import { script } from './reference.js';
import { PYTHON, run } from './tools.js';

const asBase64 = (_, value) => (value instanceof Float32Array ? Buffer.from(value.buffer).toString('base64') : value);
const asBytes = (_, value) => (typeof value === 'string' ? Buffer.from(value, 'base64') : value);

/** libggml's blocks by type, kind of importance and distribution. They are null where it aborts. */
export function latticeReference(inputs) {
  const input = JSON.stringify({ types: LATTICE_TYPES, ...inputs }, asBase64);
  return JSON.parse(run(PYTHON, [script('ggml_lattice.py')], { input }), asBytes);
}
