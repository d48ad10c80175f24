// A GGUF's list of tokens, and what each kind of tokenizer must tell about itself to be rebuilt.
import { arrayHead, type GgufMetadata, plainValue } from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { counted } from '../../text/phrases.js';
import { quote } from '../files.js';
import type { Role } from '../special-tokens.js';
import { TOKEN_TYPE } from '../vocabulary.js';

export interface Token {
  readonly id: number;
  readonly text: string;
  readonly type: number;
  readonly score: number;
}

/** By text, in the order of their ids. */
export type Tokens = ReadonlyMap<string, Token>;

export const PREFIX = 'tokenizer.ggml.';
/** Four times the longest published list of merges. */
const MAX_ENTRIES = 2 ** 21;
const MATCHED_WHOLE: readonly number[] = [TOKEN_TYPE.unknown, TOKEN_TYPE.control, TOKEN_TYPE.userDefined];

export const isAdded = ({ type }: Token): boolean => MATCHED_WHOLE.includes(type);

/** `finding` continues a sentence that starts with the GGUF. */
export function beyondRepair(finding: string): WeightsmithError {
  return new WeightsmithError('bad-tokenizer', finding);
}

export function readList<Item>(metadata: GgufMetadata, name: string, ...types: string[]): Item[] | undefined {
  const value = metadata.get(PREFIX + name);
  if (!value) return undefined;
  const head = value.type === 'array' ? arrayHead(value.bytes) : undefined;
  if (head && types.includes(head.elementType) && head.length <= MAX_ENTRIES) return plainValue(value) as Item[];
  throw beyondRepair(`has a ${PREFIX}${name} that is not a list of at most ${MAX_ENTRIES} ${types[0]} values`);
}

export function readFlag(metadata: GgufMetadata, name: string, fallback: boolean): boolean {
  const value = metadata.get(PREFIX + name);
  if (value && value.type !== 'bool') throw beyondRepair(`has a ${PREFIX}${name} that is neither true nor false`);
  return value ? plainValue(value) === true : fallback;
}

/** By its text, since converters have given it several types. */
function isPadding(text: string, id: number): boolean {
  return /^\[PAD(\d+)\]_*$/.exec(text)?.[1] === String(id);
}

/** Gives the tokens the texts that transformers has for them, where a kind's GGUFs have others. */
export type Respelling = (texts: readonly string[], types: readonly number[] | undefined) => string[];

/** Padding at the end is left out. Between tokens it stays, since readers expect ids without gaps. */
export function readTokens(metadata: GgufMetadata, rows: number, respell?: Respelling): Tokens {
  const stored = readList<string>(metadata, 'tokens', 'string') ?? [];
  const types = readList<number>(metadata, 'token_type', 'int32', 'uint32');
  const texts = respell?.(stored, types) ?? stored;
  const scores = readList<number>(metadata, 'scores', 'float32');
  const count = texts.findLastIndex((text, id) => !isPadding(text, id)) + 1;
  if (count === 0) throw beyondRepair('has no tokens');
  if (count > rows) throw beyondRepair(`has ${counted(count, 'token')}, but ${counted(rows, 'row')} in its embedding`);
  if ([types, scores].some((list) => list && list.length < count)) {
    throw beyondRepair('has fewer token types or scores than tokens');
  }

  const tokens = new Map<string, Token>();
  for (let id = 0; id < count; id++) {
    // An empty token gets llama.cpp's name for it.
    const text = texts[id] || `[EMPTY_${id}]`;
    const twin = tokens.get(text);
    if (twin) throw beyondRepair(`has the token ${quote(text)} twice, as ids ${twin.id} and ${id}`);
    const type = isPadding(text, id) ? TOKEN_TYPE.unused : (types?.[id] ?? TOKEN_TYPE.normal);
    tokens.set(text, { id, text, type, score: scores?.[id] ?? 0 });
  }
  return tokens;
}

interface BpeModel {
  readonly type: 'BPE';
  readonly byteFallback: boolean;
  readonly ignoreMerges: boolean;
  /** By rank, each "left right". */
  readonly merges: Iterable<string>;
}

/** What differs between the kinds of tokenizer. The steps are as tokenizer.json declares them. */
export interface Pipeline {
  readonly normalizer: object | null;
  readonly preTokenizer: object | null;
  readonly decoder: object;
  readonly model: BpeModel | { readonly type: 'WordPiece' | 'Unigram' };
  /** What llama.cpp takes where the GGUF does not say. */
  readonly addsBosByDefault: boolean;
  readonly addsEosByDefault?: boolean;
  readonly addsSepByDefault?: boolean;
  readonly defaultIds: Readonly<Partial<Record<Role, number>>>;
  /** Set where llama.cpp adds a BOS whatever the GGUF says. */
  readonly forcesBos?: boolean;
  /** User-defined tokens that are special in transformers. */
  readonly printedMarkers?: readonly string[];
}
