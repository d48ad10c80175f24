// Judges a tokenizer's files as transformers would load them, whether or not they convert to GGUF.

import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { counted } from '../../text/phrases.js';
import { serve } from '../../threads/serve.js';
import { forEachMerge, readVocab } from '../../tokenizers/bpe.js';
import type { TokenizerFile } from '../../tokenizers/files.js';
import { damaged, refuseLfsPointer, stripIndentation } from '../../tokenizers/files.js';
import { parseSentencePieceModel } from '../../tokenizers/sentencepiece-model.js';
import { type Finding, findingOf } from '../shared/examine.js';

export interface TokenizerCheck {
  readonly files: readonly TokenizerFile[];
  /** Of the embedding, where the table finds it. */
  readonly rows: number | undefined;
}

/** The tag of a SentencePiece model's first field. A tiktoken file of the same name is text. */
const PIECE_TAG = 0x0a;

function checkCount(file: TokenizerFile, tokens: number, rows: number | undefined): void {
  if (rows === undefined || tokens <= rows) return;
  throw damaged(file, `has ${counted(tokens, 'token')}, but the embedding has only ${counted(rows, 'row')}`);
}

function checkTokenizerJson(file: TokenizerFile, rows: number | undefined): void {
  const { model } = parseJsonObject(stripIndentation(file.bytes), file.location);
  if (!isJsonObject(model)) throw damaged(file, 'has no model');
  const { vocab, merges } = model;
  const tokens = isJsonObject(vocab) || Array.isArray(vocab) ? Object.keys(vocab).length : 0;
  if (tokens === 0) throw damaged(file, 'has no tokens');
  checkCount(file, tokens, rows);
  if (!isJsonObject(vocab) || rows === undefined) return;
  const read = readVocab(vocab, file, rows);
  if (Array.isArray(merges) && merges.length > 0 && !model.continuing_subword_prefix) {
    forEachMerge({ ...read, merges, mergesFile: file }, () => {});
  }
}

function checkFile(file: TokenizerFile, rows: number | undefined): void {
  const { name, bytes, location } = file;
  refuseLfsPointer(file);
  if (name === 'tokenizer.json') checkTokenizerJson(file, rows);
  else if (name.endsWith('.json')) parseJsonObject(bytes, location);
  else if (bytes.length === 0 && !name.endsWith('.jinja')) throw damaged(file, 'is empty');
  else if (name.endsWith('.model') && bytes[0] === PIECE_TAG) {
    const model = parseSentencePieceModel(bytes);
    if (!model) throw damaged(file, 'is not a whole SentencePiece model');
    checkCount(file, model.pieces.length, rows);
  }
}

export function tokenizerFindings({ files, rows }: TokenizerCheck): Finding[] {
  return files.flatMap((file) => {
    try {
      checkFile(file, rows);
      return [];
    } catch (error) {
      return [findingOf(error, { file: file.name })];
    }
  });
}

export default serve(tokenizerFindings);
