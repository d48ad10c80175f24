import { quantTypeOf } from '../../quant/index.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { inLoaderOrder } from '../mix.js';

/** Any other character is written by its number: llama.cpp splits rules at spaces and `=`, and lower-cases them. */
function literalPattern(name: string): string {
  return name.replace(/[^a-z\d_\u00a1-\uffff]/g, (character) =>
    character === '.' ? '\\.' : `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`,
  );
}

/** As a rule spells it. */
export function typeName(dtype: string): string {
  return quantTypeOf(dtype)?.typeName ?? dtype.toLowerCase();
}

/** One anchored rule for each tensor, in llama.cpp's order. Both readings give each tensor its own type from it. */
export function recipeText(tensors: readonly TensorInfo[]): string {
  return tensors
    .toSorted(inLoaderOrder)
    .map(({ name, dtype }) => `^${literalPattern(name)}$=${typeName(dtype)}\n`)
    .join('');
}
