export { STOP_ROLES } from './special-tokens.js';
export { stopIds } from './special-tokens.js';
