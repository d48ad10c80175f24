export type { GgufTokenizer } from './vocabulary.js';
export type { TokenizerRequest } from './vocabulary.js';
