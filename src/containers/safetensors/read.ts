export { readSafetensors } from '../safetensors.js';
