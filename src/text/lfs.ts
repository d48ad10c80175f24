export { lfsPointerError } from './decode.js';
