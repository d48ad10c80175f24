export { explainSystemError } from './descriptor.js';
