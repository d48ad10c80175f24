export { parseSentencePieceModel } from './sentencepiece.js';
