export { limitExceeded } from './phrases.js';
