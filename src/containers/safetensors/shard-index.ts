export { INDEX_NAME } from '../safetensors.js';
export { shardIndexText } from '../safetensors.js';
export { shardName } from '../safetensors.js';
