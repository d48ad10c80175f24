export { BLOB_NAME } from '../flat.js';
export { MANIFEST_NAME } from '../flat.js';
export { readManifest } from '../flat.js';
