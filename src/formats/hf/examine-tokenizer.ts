// Parses a folder's tokenizer, in a thread of its own if it is large: to judge its files as transformers would load them,
// whether or not they convert to GGUF, or to list its steps.
import { isJsonObject, parseJsonObject } from '../../text/json.js';
import { counted } from '../../text/phrases.js';
import { runInOwnThread } from '../../threads/pool.js';
import {
  damaged,
  readText,
  refuseLfsPointer,
  stripIndentation,
  type TokenizerFile,
  type TokenizerFiles,
} from '../../tokenizers/files.js';
import { parseSentencePieceModel } from '../../tokenizers/sentencepiece.js';
import { forEachMerge, readVocab } from '../../tokenizers/vocabulary.js';
import type { TokenizerSteps } from '../shared/examine.js';
import { type Finding, faultsFoundBy } from '../shared/examine-findings.js';

interface TokenizerInput {
  readonly files: TokenizerFiles;
  /** Of the embedding, where the tensor map finds it. */
  readonly rows?: number;
}

/** Below this, parsing a tokenizer leaves too little on the heap to be worth a thread. */
const OWN_THREAD_BYTES = 2 ** 20;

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
  else if (name === 'vocab.txt') checkCount(file, readText(file).trimEnd().split('\n').length, rows);
  else if (name.endsWith('.model') && bytes[0] === PIECE_TAG) {
    const model = parseSentencePieceModel(bytes);
    if (!model) throw damaged(file, 'is not a whole SentencePiece model');
    checkCount(file, model.pieces.length, rows);
  }
}

interface Answers {
  readonly findings: Finding[];
  readonly steps: TokenizerSteps;
}

export const QUESTIONS: { [Name in keyof Answers]: (input: TokenizerInput) => Promise<Answers[Name]> } = {
  findings: async ({ files, rows }) =>
    [...files.values()].flatMap((file) => faultsFoundBy(() => checkFile(file, rows), { file: file.name })),
  steps: async ({ files }) => (await import('./examine-steps.js')).tokenizerSteps(files),
};

export interface ExaminingTask extends TokenizerInput {
  readonly question: keyof Answers;
}

/** A thread takes the bytes of the files over. */
export function examineTokenizer<Name extends keyof Answers>(
  question: Name,
  input: TokenizerInput,
  signal: AbortSignal | undefined,
): Promise<Answers[Name]> {
  const contents = [...input.files.values()].map(({ bytes }) => bytes);
  if (contents.every(({ length }) => length < OWN_THREAD_BYTES)) return QUESTIONS[question](input);
  const buffers = contents.map(({ buffer }) => buffer as ArrayBuffer);
  return runInOwnThread(new URL('./examine-worker.js', import.meta.url), { question, ...input }, buffers, signal);
}
