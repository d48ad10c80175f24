// A tokenizer's vocabulary, whichever files it came from, and the checks of a BPE model's tokens and merges.
import type { GgufMetadata } from '../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../errors.js';
import type { JsonObject } from '../text/json.js';
import { counted, groupDigits, listSome, wordsIn } from '../text/phrases.js';
import { damaged, quote, type TokenizerFile } from './files.js';

/** What a family says of its tokenizer. */
export interface TokenizerTraits {
  /** The kind that llama.cpp expects, where the files alone would give another. It is written if they allow it. */
  readonly model?: Vocabulary['model'];
  /** The class that transformers takes where tokenizer_config.json names none. */
  readonly className?: string;
  /** Added tokens that may lie beyond the matrix. They are then left out, with a warning. */
  readonly unusedTokens?: readonly string[];
  /** A label for `general.name` that makes llama.cpp strip the space after special tokens, if the tokenizer does. */
  readonly strippingLabel?: string;
}

export interface TokenizerRequest extends TokenizerTraits {
  /** Rows of the embedding matrix. */
  readonly rows: number;
  /** config.json, with text_config merged in. */
  readonly config: JsonObject;
  /** The ids at which transformers ends generation. By default those of `config`. */
  readonly stops?: readonly number[];
  /** A llama.cpp name that replaces the one told from the tokenizer's structure. */
  readonly preTokenizer?: string;
  /** The `general.name` that the user chose. llama.cpp's tokenizer depends on it. */
  readonly modelName?: string;
}

export interface GgufTokenizer {
  /** Every tokenizer.* key. */
  readonly metadata: GgufMetadata;
  /** Whether the model's name is to make llama.cpp strip the space after special tokens. */
  readonly strips: boolean;
  /** Whether it is to make llama.cpp strip the space before `[MASK]`. */
  readonly stripsMask: boolean;
  readonly warnings: readonly Warning[];
}

/** Reports a warning. The message names files by `name` only, because it ends up in receipts. */
export type Warn = (code: string, message: string) => void;

/** The values of tokenizer.ggml.token_type. SentencePiece numbers its piece types alike. */
export const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

/** What llama.cpp's converter gives a token whose score plays no part. */
export const UNRANKED_SCORE = -1000;

/** SentencePiece's stand-in for a space. */
export const SPACE_MARK = '\u2581';

function byteCharacters(): string[] {
  const isPrintable = (byte: number): boolean => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  let nextSpare = 256;
  return Array.from({ length: 256 }, (_, byte) => String.fromCodePoint(isPrintable(byte) ? byte : nextSpare++));
}

/** Byte-level BPE writes printable bytes as themselves, and the others, in order, as the characters from 256 on. */
export const BYTE_CHARACTERS: readonly string[] = byteCharacters();

/** llama.cpp's chat parser must see these markers, so they are user-defined, although transformers has them special. */
export const PRINTED_MARKERS: readonly string[] = wordsIn(`
  <|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>
`);

/** Parallel lists by token id. An id that no token has is a hole in each. */
export interface TokenList {
  readonly texts: (string | undefined)[];
  readonly types: (number | undefined)[];
  readonly scores: (number | undefined)[];
}

/** A token of a SentencePiece model. */
export interface Piece {
  text: string;
  score: number;
  type: number;
}

/** The special tokens that transformers puts around a text, and between two texts. */
export interface PostProcessing {
  readonly before: readonly string[];
  readonly after: readonly string[];
  readonly between: readonly string[];
}

/** A tokenizer before its added tokens, whichever files it came from. */
export interface Vocabulary {
  /** llama.cpp's names for byte-level BPE, SentencePiece's BPE, BPE over characters, WordPiece and Unigram. */
  readonly model: 'gpt2' | 'llama' | 'gemma4' | 'bert' | 't5';
  readonly preTokenizer: string;
  readonly file: TokenizerFile;
  readonly tokens: TokenList;
  /** Only `gpt2` and `gemma4` have them. */
  readonly merges?: readonly string[];
  /** Whether llama.cpp must put a space before the text. */
  readonly spacePrefix: boolean;
  /** Whether spaces beside an added token leave no trace, so that it does not matter if the token swallows them. */
  readonly dropsSpaces?: boolean;
  /** The token that the algorithm itself gives to text that it has no other for. */
  readonly unknownId?: number;
  /** What a class puts around a text where there is no tokenizer.json to say. */
  readonly postProcessing?: PostProcessing;
  /** The keys that only this kind has. */
  readonly metadata?: GgufMetadata;
  /** Amends the list, once it has the added tokens, where llama.cpp wants other spellings or types. */
  readonly respell?: (tokens: TokenList) => void;
  /** Tokens that are matched whole although no list of added tokens names them. */
  readonly impliedTokens?: readonly { readonly id: number; readonly text: string; readonly special: boolean }[];
  /** For when neither the settings nor config.json name these. */
  readonly fallbackIds?: { readonly bos?: number | undefined; readonly eos?: number | undefined };
}

/** Seven times the largest vocabulary in use. */
export const MAX_TOKENS = 2_000_000;

/** Warns of what the tokenizer does to text before merging, and llama.cpp does not. */
export function warnOfLostSteps(file: TokenizerFile, steps: readonly string[], warn: Warn): void {
  if (steps.length === 0) return;
  warn(
    'tokenizer-normalizer',
    `The tokenizer in ${file.name} prepares text with ${listSome(steps, steps.length)}, which llama.cpp does not. ` +
      'Text that is changed by this gets other token ids, unless the caller prepares it the same way.',
  );
}

/** The two large members of a BPE model. They are checked here, in place, because zod would copy them. */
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
  return Array.isArray(value) && value.length === 2 && value.every((token) => typeof token === 'string');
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

/** The merges as a GGUF holds them. */
export function spelledMerges(bpe: Bpe): string[] {
  const merges: string[] = [];
  forEachMerge(bpe, (left, right) => {
    // By the time of merging, text holds no plain space. So such a merge never applies, and GGUF could not spell it.
    if (!left.includes(' ') && !right.includes(' ')) merges.push(`${left} ${right}`);
  });
  return merges;
}
