// The two large parts of a BPE model. They are checked here, in place, because zod would copy them.
import { WeightsmithError } from '../errors.js';
import type { JsonObject } from '../text/json.js';
import { counted, groupDigits } from '../text/phrases.js';
import type { TokenizerFile } from './files.js';
import { damaged, quote } from './files.js';

export interface Bpe {
  /** Token text to id. Look up with `Object.hasOwn`: "constructor" is an ordinary token. */
  readonly ids: Readonly<Record<string, number>>;
  readonly texts: (string | undefined)[];
  /** By rank, each "left right" or a pair. Read them with `forEachMerge`. */
  readonly merges: readonly unknown[];
  readonly mergesFile: TokenizerFile;
}

export function beyondMatrix(file: TokenizerFile, text: string, id: number, rows: number): WeightsmithError {
  return new WeightsmithError(
    'bad-tokenizer',
    `${file.location} gives the token ${quote(text)} the id ${groupDigits(id)}, but the embedding matrix has only ` +
      `${counted(rows, 'row')}. Use the tokenizer that the model was trained with, or resize the embeddings to fit.`,
  );
}

/** `special` tokens may lie beyond the matrix. Whether they can be spared is decided with the added tokens. */
export function readVocab(
  vocab: JsonObject,
  file: TokenizerFile,
  rows: number,
  special?: ReadonlySet<string>,
): Pick<Bpe, 'ids' | 'texts'> {
  const keys = Object.keys(vocab);
  const texts = new Array<string | undefined>(Math.min(keys.length, rows));
  let highest = { text: '', id: -1 };
  for (const text of keys) {
    const id = vocab[text];
    if (typeof id !== 'number' || !Number.isInteger(id) || id < 0) {
      throw damaged(file, `gives the token ${quote(text)} the id ${JSON.stringify(id)}, which is not a whole number`);
    }
    if (id > highest.id && !special?.has(text)) highest = { text, id };
    if (id >= rows) continue;
    const other = texts[id];
    if (other !== undefined) throw damaged(file, `gives the id ${id} to both ${quote(other)} and ${quote(text)}`);
    texts[id] = text;
  }
  if (highest.id >= rows) throw beyondMatrix(file, highest.text, highest.id, rows);
  return { ids: vocab as Bpe['ids'], texts };
}

function isPair(value: unknown): value is [string, string] {
  return Array.isArray(value) && value.length === 2 && value.every((part) => typeof part === 'string');
}

/** Visits the merges by rank, with the id of the token that each one makes. */
export function forEachMerge(bpe: Bpe, visit: (left: string, right: string, id: number, rank: number) => void): void {
  if (bpe.merges.length === 0) {
    throw damaged(bpe.mergesFile, 'holds no merges, and llama.cpp cannot run a BPE tokenizer without them');
  }
  for (const [rank, merge] of bpe.merges.entries()) {
    const pair = typeof merge === 'string' ? merge.split(' ') : merge;
    if (!isPair(pair)) throw damaged(bpe.mergesFile, `has the merge ${JSON.stringify(merge)}, which is not two tokens`);
    const [left, right] = pair;
    const merged = left + right;
    const missing = [left, right, merged].find((text) => !Object.hasOwn(bpe.ids, text));
    if (missing !== undefined) {
      throw damaged(bpe.mergesFile, `has the merge ${JSON.stringify(merge)}, but there is no token ${quote(missing)}`);
    }
    visit(left, right, bpe.ids[merged] as number, rank);
  }
}
