export { jsonValue } from './values.js';
export { briefValue } from './values.js';
