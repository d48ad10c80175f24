export { affineTypeName, parseAffineScheme } from './index.js';
