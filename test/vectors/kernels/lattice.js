// The inputs for the lattice types. Their encoders are slow, so there are fewer blocks than for the others.
import { encode, encodeWeighted } from './harness.js';
import { DISTRIBUTIONS, IMPORTANCES, sampleImportance, sampleValues } from './inputs.js';

export const LATTICE_TYPES = ['IQ1_S', 'IQ1_M', 'IQ2_XXS', 'IQ2_XS', 'IQ2_S', 'IQ3_XXS', 'IQ3_S'];
/** How many rows of each distribution lattice.json covers. */
export const VECTOR_ROWS = 2;
const COLUMNS = 3 * 256;

const sampleEach = (kinds, sample, count) =>
  Object.fromEntries(Object.keys(kinds).map((name) => [name, sample(name, count)]));

/** Cells of every choice of levels, so that every list of neighbours is made. They are mixed, to share their peaks. */
function everyCell(levels, length) {
  const cells = levels.length ** length;
  const values = new Float32Array(Math.ceil((cells * length) / COLUMNS) * COLUMNS);
  return values.map((_, index) => {
    const cell = (Math.floor(index / length) * 1_999) % cells;
    return levels[Math.floor(cell / levels.length ** (index % length)) % levels.length] / 64;
  });
}

/** `values` by distribution, and `importances` by kind. */
export function latticeInputs(rows) {
  return {
    values: {
      ...sampleEach(DISTRIBUTIONS, sampleValues, rows * COLUMNS),
      'every cell of IQ1': everyCell([-1, 0, 1], 8),
      'every cell of IQ2': everyCell([1, 3, 5], 8),
      'every cell of IQ3': everyCell([1, 3, 5, 7, 9, 11, 13, 15], 4),
    },
    importances: sampleEach(IMPORTANCES, sampleImportance, COLUMNS),
  };
}

/** `importance` is undefined for the kind "none". */
export const encodeLattice = (type, values, importance) =>
  importance ? encodeWeighted(type, values, importance) : encode(type, values);
