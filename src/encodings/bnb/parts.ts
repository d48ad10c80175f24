// The tensors in which bitsandbytes stores a 4-bit weight, in the order of its state dictionary.
import { pythonFloat } from '../../text/json-document.js';
import type { Described } from '../parts.js';
import { encodingOf, valueCount } from '../registry.js';
import { TORCH_DTYPES } from '../torch-dtypes.js';
import { BOOKS, dynamicMap } from './books.js';
import { NESTED_BLOCK, nest } from './nest.js';
import { type BnbType, stateSuffix } from './types.js';

/** The most that an f32 above zero takes, printed as a double. */
const OFFSET_WIDTH = 22;
const MAP_ENTRIES = 256;

/** Spaces at the end give it a length that does not depend on the weights. */
function stateText({ book, isNested, floatType }: BnbType, shape: readonly number[], offset: number): string {
  const offsetText = pythonFloat(offset).text;
  const plain = [
    `"quant_type": "${book.toLowerCase()}"`,
    `"blocksize": ${encodingOf(book).blockValues}`,
    `"dtype": "${TORCH_DTYPES.get(floatType)}"`,
    `"shape": [${shape.join(', ')}]`,
  ];
  if (!isNested) return `{${plain.join(', ')}}`;
  const nested = [`"nested_blocksize": ${NESTED_BLOCK}`, '"nested_dtype": "float32"', `"nested_offset": ${offsetText}`];
  return `{${[...plain, ...nested].join(', ')}}${' '.repeat(OFFSET_WIDTH - offsetText.length)}`;
}

export function bnbParts(type: BnbType, { name, shape }: Described): Described[] {
  const values = valueCount(shape);
  const blocks = Math.ceil(values / encodingOf(type.book).blockValues);
  const part = (suffix: string, dtype: string, ...sizes: number[]): Described => ({
    name: name + suffix,
    dtype,
    shape: sizes,
  });
  const nested = [
    part('.nested_absmax', 'F32', Math.ceil(blocks / NESTED_BLOCK)),
    part('.nested_quant_map', 'F32', MAP_ENTRIES),
  ];
  return [
    part('', 'U8', Math.ceil(values / 2), 1),
    part('.absmax', type.isNested ? 'U8' : 'F32', blocks),
    part('.quant_map', 'F32', BOOKS[type.book].length),
    ...(type.isNested ? nested : []),
    part(stateSuffix(type.book), 'U8', stateText(type, shape, 0).length),
  ];
}

/** What each part after the codes holds, given the absmax of every block. */
export function bnbContents(type: BnbType, shape: readonly number[], absmax: Float32Array): ArrayBufferView[] {
  const book = BOOKS[type.book];
  if (!type.isNested) return [absmax, book, Buffer.from(stateText(type, shape, 0))];
  const { offset, codes, scales } = nest(absmax);
  return [codes, book, scales, dynamicMap(), Buffer.from(stateText(type, shape, offset))];
}
