import type { GgufMetadata } from '../containers/gguf/values.js';
import type { Warning } from '../errors.js';
import type { JsonObject } from '../text/json.js';

export interface TokenizerRequest {
  /** Rows of the embedding matrix. */
  readonly rows: number;
  /** config.json, with text_config merged in. */
  readonly config: JsonObject;
  /** The ids at which transformers ends generation. By default those of `config`. */
  readonly stops?: readonly number[];
  /** A llama.cpp name that replaces the one told from the tokenizer's structure. */
  readonly preTokenizer?: string;
  /** Added tokens that may lie beyond the matrix. They are then left out, with a warning. */
  readonly unusedTokens?: readonly string[];
  /** The `general.name` that the user chose. llama.cpp's tokenizer depends on it. */
  readonly modelName?: string;
  /** Without a chosen name: whether the caller can pick one under which llama.cpp strips space as for Phi-3. */
  readonly mayStrip?: boolean;
}

export interface GgufTokenizer {
  /** Every tokenizer.* key. */
  readonly metadata: GgufMetadata;
  /** Whether the model's name is to make llama.cpp strip the space after special tokens. */
  readonly strips: boolean;
  readonly warnings: readonly Warning[];
}

/** Reports a warning. The message names files by `name` only, because it ends up in receipts. */
export type Warn = (code: string, message: string) => void;
