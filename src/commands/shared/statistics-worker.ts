// A worker thread that measures the values of a unit.

import { floatBytes, loadUnit, type StoredUnit } from '../../engine/load-unit.js';
import { Kernels, type ValueStatistics } from '../../kernels/kernels.js';
import { asFloats } from '../../tensor/load-values.js';
import { serve } from '../../threads/serve.js';

const kernels = new Kernels();

export default serve((unit: StoredUnit): ValueStatistics => {
  const count = unit.rows * unit.columns;
  const at = loadUnit(kernels, unit, { floats: floatBytes(count) });
  return kernels.measure(asFloats(kernels, unit.dtype, at.loaded, count, at.floats), count);
});
