export { forEachMerge } from './vocabulary.js';
export { readVocab } from './vocabulary.js';
