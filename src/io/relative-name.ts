export { staysInFolder } from './source.js';
