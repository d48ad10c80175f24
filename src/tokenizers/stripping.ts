export { nameThatStrips } from './added-tokens.js';
