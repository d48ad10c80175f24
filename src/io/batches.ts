export { mapInBatches } from './source.js';
