// The matrices whose quantization by bitsandbytes is kept in expected.json.
import { floatBytes, normalSource } from '../../../examples/sample/random.js';
import { readTensors, safetensorsWith, sha256 } from '../../support/models.js';

export const SCHEMES = ['fp4', 'nf4'].flatMap((book) => [true, false].map((nested) => ({ book, nested })));
export const titleOf = ({ book, nested }) => `${book}${nested ? ', double-quantized' : ''}`;
export const optionsOf = ({ book, nested }) => ({ type: `bnb-${book}`, doubleQuant: nested });

/** A block of zeros, one of tiny values, one of subnormals, and then FP4's midpoints beside an absmax of 1. */
function withEdges(values) {
  values.fill(0, 0, 64);
  for (let index = 64; index < 192; index++) values[index] *= index < 128 ? 1e-20 : 1e-38;
  const midpoints = [1 / 384, 33 / 384, 5 / 24, 7 / 24, 5 / 12, 7 / 12, 5 / 6, 1e-9];
  values.set([1, -0, ...midpoints, ...midpoints.map((value) => -value)], 192);
  return values;
}

export const SHAPES = { even: [64, 128], odd: [33, 77], short: [3, 5], single: [1, 1], nested: [130, 256] };

export function matrices(dtype, shapes = SHAPES) {
  const fill = normalSource(5);
  const tensors = Object.entries(shapes).map(([name, shape]) => {
    const values = fill(new Float32Array(shape[0] * shape[1]), 0.02);
    return {
      name: `${name}.weight`,
      dtype,
      shape,
      data: floatBytes(name === 'even' ? withEdges(values) : values, dtype),
    };
  });
  return safetensorsWith(tensors);
}

/** Each tensor's type, shape and hash. A state is given as its text, without our padding. */
export async function partsOf(location) {
  const described = Object.entries(await readTensors(location)).map(([name, { dtype, shape, data }]) => [
    name,
    name.includes('.quant_state.')
      ? data.toString().trimEnd()
      : `${dtype} ${shape.join('x')} ${sha256(data).slice(0, 10)}`,
  ]);
  return Object.fromEntries(described.sort());
}
