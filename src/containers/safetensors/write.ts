export { safetensorsHeader } from '../safetensors.js';
