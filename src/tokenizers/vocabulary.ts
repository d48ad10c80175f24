import type { TokenizerFile } from './files.js';

/** The values of tokenizer.ggml.token_type. SentencePiece numbers its piece types alike. */
export const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

/** SentencePiece's stand-in for a space. */
export const SPACE_MARK = '\u2581';

/** Parallel lists by token id. An id that no token has is a hole in each. */
export interface TokenList {
  readonly texts: (string | undefined)[];
  readonly types: (number | undefined)[];
  readonly scores: (number | undefined)[];
}

/** A tokenizer before its added tokens, whichever files it came from. */
export interface Vocabulary {
  /** llama.cpp's names for byte-level BPE and for SentencePiece. */
  readonly model: 'gpt2' | 'llama';
  readonly preTokenizer: string;
  readonly file: TokenizerFile;
  readonly tokens: TokenList;
  /** Byte-level BPE only. */
  readonly merges?: readonly string[];
  /** Whether llama.cpp must put a space before the text. */
  readonly spacePrefix: boolean;
  /** Tokens that are matched whole although no list of added tokens names them. */
  readonly impliedTokens?: readonly { readonly id: number; readonly text: string; readonly special: boolean }[];
  /** For when neither the settings nor config.json name these. */
  readonly fallbackIds?: { readonly bos?: number | undefined; readonly eos?: number | undefined };
}

/** Seven times the largest vocabulary in use. */
export const MAX_TOKENS = 2_000_000;
