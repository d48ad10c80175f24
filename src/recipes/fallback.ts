import { encodingOf } from '../tensor/encoding.js';

/** For each type with blocks of 256, llama.cpp's stand-in with blocks of 32. */
const NARROW_TYPES: ReadonlyMap<string, string> = new Map([
  ['Q2_K', 'Q4_0'],
  ['Q3_K', 'Q4_0'],
  ['Q4_K', 'Q5_0'],
  ['Q5_K', 'Q5_1'],
  ['Q6_K', 'Q8_0'],
  ['TQ1_0', 'Q4_0'],
  ['TQ2_0', 'Q4_0'],
  ['IQ1_S', 'IQ4_NL'],
  ['IQ1_M', 'IQ4_NL'],
  ['IQ2_XXS', 'IQ4_NL'],
  ['IQ2_XS', 'IQ4_NL'],
  ['IQ2_S', 'IQ4_NL'],
  ['IQ3_XXS', 'IQ4_NL'],
  ['IQ3_S', 'IQ4_NL'],
  ['IQ4_XS', 'IQ4_NL'],
]);

/** The wanted type if rows of this length are whole blocks of it, else its stand-in, else F16. */
export function typeThatFits(wanted: string, rowLength: number): string {
  const candidates = [wanted, NARROW_TYPES.get(wanted) ?? 'F16'];
  return candidates.find((type) => rowLength % encodingOf(type).blockValues === 0) ?? 'F16';
}
