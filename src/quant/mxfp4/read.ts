// Finds each MXFP4 weight's codes, and its exponents in a tensor of their own.

import { packedType } from '../../tensor/encoding.js';
import type { Values } from '../../tensor/values.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { stackSizes } from '../shared/scaled.js';
import type { Reader } from '../shared/scheme.js';
import { notDecoded, Subtensors } from '../shared/subtensors.js';
import { MXFP4_BLOCK, MXFP4_CODE_BYTES, type Mxfp4 } from './unpack.js';

const EXPONENT_TYPES = ['U8', 'F8_E8M0'];
/** A block of every row is decoded at once. */
const MOST_TRANSPOSED_ROWS = 2 ** 16;

function packingOf(kind: string, codes: Values, exponents: Weight, shape: readonly number[]): Mxfp4 {
  return { kind, operands: { codes, exponents: valuesOfWeight(exponents) }, ...stackSizes(shape) };
}

/** For codes whose last axis is a row, in bytes or in words of `dtype`. */
export function mxfp4Weight(
  subtensors: Subtensors,
  dtype: 'U8' | 'U32',
  exponentSuffix: string,
  floatType: string,
): Weight {
  const { codes } = subtensors;
  const outer = codes.shape.slice(0, -1);
  const valuesPerBlock = dtype === 'U8' ? MXFP4_CODE_BYTES : MXFP4_CODE_BYTES / 4;
  const blocks = Math.ceil(stackSizes(codes.shape).columns / valuesPerBlock);
  const basis = `MXFP4's blocks of ${MXFP4_BLOCK}`;
  subtensors.check(codes, [dtype], [...outer, blocks * valuesPerBlock], basis);
  const exponents = subtensors.check(subtensors.take(exponentSuffix), EXPONENT_TYPES, [...outer, blocks], basis);
  if (dtype === 'U32' && codes.strides) throw notDecoded(`${codes.name} is a strided view of packed words`);
  const bytes = valuesOfWeight(dtype === 'U8' ? codes : { ...codes, dtype: 'U8', shape: [codes.bytes] });
  const shape = [...outer, blocks * MXFP4_BLOCK];
  return subtensors.weight('MXFP4', floatType, shape, packingOf('mxfp4', bytes, exponents, shape));
}

/** gpt-oss keeps a block on an axis of its own. Transformers' float experts are these matrices transposed. */
function blocksWeight(subtensors: Subtensors, floatType: string): Weight {
  const outer = subtensors.codes.shape.slice(0, -2);
  const blocks = stackSizes(subtensors.codes.shape).rows;
  const codes = valuesOfWeight(subtensors.check(subtensors.codes, ['U8'], [...outer, blocks, MXFP4_CODE_BYTES]));
  const suffix = subtensors.name.endsWith('weight') ? 'weight_scales' : '_scales';
  const exponents = subtensors.check(subtensors.take(suffix), EXPONENT_TYPES, [...outer, blocks]);
  const shape = [...outer, blocks * MXFP4_BLOCK];
  if (shape.length !== 3)
    return subtensors.weight('MXFP4', floatType, shape, packingOf('mxfp4', codes, exponents, shape));
  const { matrices, rows, columns } = stackSizes(shape);
  if (rows > MOST_TRANSPOSED_ROWS) {
    throw notDecoded(`${subtensors.codes.name} has ${rows} rows, and at most ${MOST_TRANSPOSED_ROWS} are transposed`);
  }
  const untransposed = { kind: 'mxfp4', dtype: packedType('MXFP4', floatType) };
  const packing = { ...packingOf('transposedMxfp4', codes, exponents, shape), untransposed };
  return subtensors.weight('MXFP4_T', floatType, [matrices, columns, rows], packing);
}

export const reader: Reader = {
  knownKeys: {},

  group(stored, _, model) {
    const all = [...stored.values()].filter(({ name }) => name.endsWith('_blocks'));
    const weights = all.map((codes) =>
      blocksWeight(new Subtensors(stored, codes, codes.name.replace(/_blocks$/, '')), model.floatType),
    );
    return { weights };
  },
};
