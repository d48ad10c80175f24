// The inputs for the lattice types. Their encoders are slow, so there are fewer blocks than for the others.
import { encode, encodeWeighted } from './harness.js';
import { DISTRIBUTIONS, IMPORTANCES, sampleImportance, sampleValues } from './inputs.js';

export const LATTICE_TYPES = ['IQ1_S', 'IQ1_M', 'IQ2_XXS', 'IQ2_XS', 'IQ2_S', 'IQ3_XXS', 'IQ3_S'];
/** How many rows of each distribution lattice.json covers. */
export const VECTOR_ROWS = 2;
const COLUMNS = 3 * 256;

const sampleEach = (kinds, sample, count) =>
  Object.fromEntries(Object.keys(kinds).map((name) => [name, sample(name, count)]));

/** `values` by distribution, and `importances` by kind. */
export function latticeInputs(rows) {
  return {
    values: sampleEach(DISTRIBUTIONS, sampleValues, rows * COLUMNS),
    importances: sampleEach(IMPORTANCES, sampleImportance, COLUMNS),
  };
}

/** `importance` is undefined for the kind "none". */
export const encodeLattice = (type, values, importance) =>
  importance ? encodeWeighted(type, values, importance) : encode(type, values);
