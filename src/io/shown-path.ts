export { withoutHome } from './local.js';
