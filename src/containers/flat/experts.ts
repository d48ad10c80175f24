export { EXPERT_BITS } from '../flat.js';
export { layerFileName } from '../flat.js';
