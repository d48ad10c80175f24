export { BLOB_NAME } from '../flat.js';
export { MANIFEST_NAME } from '../flat.js';
export { readManifest } from '../flat.js';
export { TOKENIZER_NAME } from '../flat.js';
export { VOCABULARY_NAME } from '../flat.js';
export { blobLayout } from '../flat.js';
export { manifestText } from '../flat.js';
