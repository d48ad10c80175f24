export { PRE_TOKENIZERS } from './pre-tokenizer.js';
