export type { Packing } from './values.js';
