export { shortestFloat32 } from './phrases.js';
