export type { SafetensorsMetadata } from '../safetensors.js';
