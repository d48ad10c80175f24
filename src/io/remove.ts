export { removeTree } from './files.js';
