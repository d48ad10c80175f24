// The affine encodings by their references: mlx for MLX, and numpy for FLASH. One process serves many encodings.
import { byteLength } from '../dist/tensor/encoding.js';
import { bytesOf } from '../test/vectors/kernels/harness.js';
import { script } from './reference.js';
import { MLX_PYTHON, mlxPython, run } from './tools.js';

const SCRIPT = script('affine_reference.py');

const callWithBytes = (input, ...args) => run(MLX_PYTHON, [SCRIPT, ...args], { input, encoding: 'buffer' });

/** The blocks of `values` in each encoding. */
export function referenceEncode(names, values) {
  const output = callWithBytes(bytesOf(values), 'encode', ...names);
  let end = 0;
  return names.map((name) => {
    const start = end;
    end += byteLength(name, values.length);
    return output.subarray(start, end);
  });
}

/** Takes the blocks of `count` values in each encoding, and gives the floats of each. */
export function referenceDecode(names, encoded, count) {
  const output = callWithBytes(Buffer.concat(encoded), 'decode', count, ...names);
  const floats = new Float32Array(new Uint8Array(output).buffer);
  return names.map((_, index) => floats.subarray(index * count, (index + 1) * count));
}

/** numpy's F16 pattern for each BF16 pattern. */
export const referenceCast = () => new Uint16Array(new Uint8Array(callWithBytes(Buffer.alloc(0), 'cast')).buffer);

export const referenceCastCounts = () => JSON.parse(mlxPython(SCRIPT, 'count'));
