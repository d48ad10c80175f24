// What a GGUF says of its tokenizer, as llama.cpp reads it: the tokens, the steps that go with them, and their roles.
import {
  arrayHead,
  type GgufMetadata,
  metadataNumber,
  metadataString,
  plainValue,
} from '../../containers/gguf/values.js';
import { WeightsmithError } from '../../errors.js';
import { counted, listSome } from '../../text/phrases.js';
import { quote } from '../files.js';
import { preTokenizerNamed } from '../pre-tokenizer.js';
import { KNOWN_STOPS, knownStops, ROLES, type Role, roleKey, STOP_ROLES } from '../special-tokens.js';
import { stripsAfter } from '../stripping.js';
import { PRINTED_MARKERS, SPACE_MARK, TOKEN_TYPE, type Warn } from '../vocabulary.js';

export interface Token {
  readonly id: number;
  readonly text: string;
  readonly type: number;
  readonly score: number;
}

/** By text, in the order of their ids. */
type Tokens = ReadonlyMap<string, Token>;

const PREFIX = 'tokenizer.ggml.';
/** Four times the longest published list of merges. */
const MAX_ENTRIES = 2 ** 21;
const MATCHED_WHOLE: readonly number[] = [TOKEN_TYPE.unknown, TOKEN_TYPE.control, TOKEN_TYPE.userDefined];

const isAdded = ({ type }: Token): boolean => MATCHED_WHOLE.includes(type);

/** `finding` continues a sentence that starts with the GGUF. */
function beyondRepair(finding: string): WeightsmithError {
  return new WeightsmithError('bad-tokenizer', finding);
}

function readList<Item>(metadata: GgufMetadata, name: string, ...types: string[]): Item[] | undefined {
  const value = metadata.get(PREFIX + name);
  if (!value) return undefined;
  const head = value.type === 'array' ? arrayHead(value.bytes) : undefined;
  if (head && types.includes(head.elementType) && head.length <= MAX_ENTRIES) return plainValue(value) as Item[];
  throw beyondRepair(`has a ${PREFIX}${name} that is not a list of at most ${MAX_ENTRIES} ${types[0]} values`);
}

function readFlag(metadata: GgufMetadata, name: string, fallback: boolean): boolean {
  const value = metadata.get(PREFIX + name);
  if (value && value.type !== 'bool') throw beyondRepair(`has a ${PREFIX}${name} that is neither true nor false`);
  return value ? plainValue(value) === true : fallback;
}

/** By its text, since converters have given it several types. */
function isPadding(text: string, id: number): boolean {
  return /^\[PAD(\d+)\]_*$/.exec(text)?.[1] === String(id);
}

/** Padding at the end is left out. Between tokens it stays, since readers expect ids without gaps. */
function readTokens(metadata: GgufMetadata, rows: number): Tokens {
  const texts = readList<string>(metadata, 'tokens', 'string') ?? [];
  const types = readList<number>(metadata, 'token_type', 'int32', 'uint32');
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

/** What differs between the kinds of tokenizer. The steps are as tokenizer.json declares them. */
interface Pipeline {
  readonly normalizer: object | null;
  readonly preTokenizer: object | null;
  readonly decoder: object;
  readonly byteFallback: boolean;
  readonly ignoreMerges: boolean;
  /** By rank, each "left right". */
  readonly merges: Iterable<string>;
  /** What llama.cpp takes where the GGUF does not say. */
  readonly addsBosByDefault: boolean;
  readonly defaultIds: Readonly<Partial<Record<Role, number>>>;
  /** Set where llama.cpp adds a BOS whatever the GGUF says. */
  readonly forcesBos?: boolean;
  /** User-defined tokens that are special in transformers. */
  readonly printedMarkers?: readonly string[];
}

/** The tokenizers library refuses a whole file for one merge whose tokens it lacks. */
function usableMerges(metadata: GgufMetadata, tokens: Tokens, warn: Warn): string[] {
  const merges = readList<string>(metadata, 'merges', 'string');
  if (!merges) throw beyondRepair('has no merges');
  const usable: string[] = [];
  const others: string[] = [];
  for (const merge of merges) {
    const pair = merge.split(' ');
    const isUsable = pair.length === 2 && [...pair, pair.join('')].every((text) => tokens.has(text));
    (isUsable ? usable : others).push(merge);
  }
  if (others.length > 0) {
    const found = `${counted(others.length, 'merge')} (${listSome(others.map(quote))})`;
    warn('tokenizer-merges', `Left out ${found} whose parts or results are not tokens.`);
  }
  return usable;
}

function byteLevelPipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const name = metadataString(metadata, `${PREFIX}pre`);
  const known = preTokenizerNamed(name);
  if (!known) {
    const found = name === undefined ? 'names no pre-tokenizer' : `names the unknown pre-tokenizer ${quote(name)}`;
    throw beyondRepair(`${found} (\`weightsmith meta\` can set ${PREFIX}pre)`);
  }
  const { steps, ignoreMerges = false, addsBos = false } = known;
  return {
    normalizer: readFlag(metadata, 'normalizer.nfc', false) ? { type: 'NFC' } : null,
    preTokenizer: steps.length === 1 ? (steps[0] ?? null) : { type: 'Sequence', pretokenizers: steps },
    decoder: { type: 'ByteLevel', add_prefix_space: true, trim_offsets: true, use_regex: true },
    byteFallback: false,
    ignoreMerges,
    merges: usableMerges(metadata, tokens, warn),
    addsBosByDefault: addsBos,
    defaultIds: {},
  };
}

interface Merge {
  readonly made: Token;
  readonly cut: number;
}

/** SentencePiece joins the neighbours that make the token with the highest score. As BPE, every split is a merge. */
function splitsOf(tokens: Tokens): Merge[] {
  const lengths = new Set([...tokens.keys()].map((text) => text.length));
  const merges: Merge[] = [];
  for (const made of tokens.values()) {
    const { text } = made;
    // By the time of merging, text holds no plain space.
    if (isAdded(made) || text.includes(' ')) continue;
    for (let cut = 1; cut < text.length; cut++) {
      if (lengths.has(cut) && tokens.has(text.slice(0, cut)) && tokens.has(text.slice(cut))) merges.push({ made, cut });
    }
  }
  return merges;
}

/** Of equal scores the leftmost pair wins, so a token grows to the right. Ranking longer pairs first does the same. */
function byScore(a: Merge, b: Merge): number {
  return b.made.score - a.made.score || b.cut - a.cut || b.made.text.length - a.made.text.length;
}

function* spelled(merges: readonly Merge[]): Iterable<string> {
  for (const { made, cut } of merges) yield `${made.text.slice(0, cut)} ${made.text.slice(cut)}`;
}

function mergesOf(tokens: Tokens, warn: Warn): Iterable<string> {
  const merges = splitsOf(tokens);
  const learned = merges.filter(({ made }) => made.type === TOKEN_TYPE.normal);
  const isUnranked =
    new Set(learned.map(({ made }) => made.score)).size === 1 && learned[0]?.made !== learned.at(-1)?.made;
  if (isUnranked) {
    const found = "All the GGUF's tokens have one score, so merges are ranked by token id.";
    warn('tokenizer-merges', `${found} Some text may get other ids than in llama.cpp.`);
  } else merges.sort(byScore);
  return spelled(merges);
}

/** For the kinds that merge characters, and fall back to bytes. */
function markedSpaceSteps(hasPrefix: boolean): Omit<Pipeline, 'merges' | 'defaultIds'> {
  const markSpaces = { type: 'Replace', pattern: { String: ' ' }, content: SPACE_MARK };
  const decoders = [
    { type: 'Replace', pattern: { String: SPACE_MARK }, content: ' ' },
    { type: 'ByteFallback' },
    { type: 'Fuse' },
    ...(hasPrefix ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : []),
  ];
  return {
    normalizer: hasPrefix
      ? { type: 'Sequence', normalizers: [{ type: 'Prepend', prepend: SPACE_MARK }, markSpaces] }
      : markSpaces,
    preTokenizer: null,
    decoder: { type: 'Sequence', decoders },
    byteFallback: true,
    ignoreMerges: false,
    addsBosByDefault: true,
  };
}

function sentencePiecePipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const steps = markedSpaceSteps(readFlag(metadata, 'add_space_prefix', true));
  return { ...steps, merges: mergesOf(tokens, warn), defaultIds: { unk: 0, bos: 1, eos: 2 } };
}

function characterPipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const merges = usableMerges(metadata, tokens, warn);
  return { ...markedSpaceSteps(false), merges, defaultIds: {}, forcesBos: true, printedMarkers: PRINTED_MARKERS };
}

interface SpecialTokens {
  readonly roles: ReadonlyMap<Role, Token>;
  /** The roles that tokenizer_config.json may name. transformers matches each named token whole, wherever it occurs. */
  readonly named: ReadonlyMap<Role, Token>;
  /** The entries of `added_tokens`, as they are written. */
  readonly added: readonly { readonly id: number; readonly content: string }[];
  /** What goes before and after every text. */
  readonly before: Token | undefined;
  readonly after: Token | undefined;
  /** Where llama.cpp ends generation, although no key says so. */
  readonly knownStops: readonly number[];
}

const LOOKS_LIKE_MARKER = /^(<.+>|\[.+\])$/s;

const isMarker = (token: Token): boolean => isAdded(token) || LOOKS_LIKE_MARKER.test(token.text);

/** Such a role ends generation, and does not change how text is split. */
const onlyStops = (role: Role, { text }: Token): boolean =>
  STOP_ROLES.some((each) => each === role) && !KNOWN_STOPS.has(text);

function readRoles(metadata: GgufMetadata, byId: readonly Token[], pipeline: Pipeline, warn: Warn): Map<Role, Token> {
  const roles = new Map<Role, Token>();
  for (const role of ROLES) {
    const key = roleKey(role);
    const stated = metadataNumber(metadata, key);
    const token = byId[stated ?? pipeline.defaultIds[role] ?? -1];
    if (token && (stated !== undefined || isMarker(token))) roles.set(role, token);
    if (stated === undefined) continue;
    if (!token) warn('special-token', `The GGUF's ${key} is ${stated}, which no token has. It is left out.`);
    else if (!isMarker(token) && !onlyStops(role, token)) {
      warn('special-token', `The GGUF's ${key} is the ordinary token ${quote(token.text)}, which is not made special.`);
    }
  }
  if (!roles.has('eos')) warn('special-token', 'The GGUF names no end-of-text token. Set eos_token_id in config.json.');
  return roles;
}

function readSpecialTokens(metadata: GgufMetadata, tokens: Tokens, pipeline: Pipeline, warn: Warn): SpecialTokens {
  const byId = [...tokens.values()];
  const roles = readRoles(metadata, byId, pipeline, warn);
  const named = new Map([...roles].filter(([role, token]) => isMarker(token) && !onlyStops(role, token)));
  const { printedMarkers = [] } = pipeline;
  const withRole = new Set(named.values());
  const modelName = metadataString(metadata, 'general.name') ?? '';
  const added = byId
    .filter((token) => isAdded(token) || withRole.has(token))
    .map((token) => ({
      id: token.id,
      content: token.text,
      single_word: false,
      lstrip: false,
      rstrip: stripsAfter(token.text, modelName),
      normalized: false,
      special: token.type !== TOKEN_TYPE.userDefined || withRole.has(token) || printedMarkers.includes(token.text),
    }));

  function addedToText(role: 'bos' | 'eos', byDefault: boolean): Token | undefined {
    if (!readFlag(metadata, `add_${role}_token`, byDefault)) return undefined;
    if (!roles.has(role)) warn('special-token', `The GGUF adds its ${role} token to every text, but names none.`);
    return roles.get(role);
  }

  return {
    roles,
    named,
    added,
    before: pipeline.forcesBos ? roles.get('bos') : addedToText('bos', pipeline.addsBosByDefault),
    after: addedToText('eos', false),
    knownStops: knownStops({ texts: [...tokens.keys()], types: byId.map(({ type }) => type) }),
  };
}

export interface StatedTokenizer extends Pipeline, SpecialTokens {
  readonly tokens: Tokens;
}

const PIPELINES = new Map(
  Object.entries({ gpt2: byteLevelPipeline, llama: sentencePiecePipeline, gemma4: characterPipeline }),
);

export function readStatedTokenizer(metadata: GgufMetadata, rows: number, warn: Warn): StatedTokenizer {
  const kind = metadataString(metadata, `${PREFIX}model`);
  if (kind === undefined) throw beyondRepair('holds none');
  const pipelineOf = PIPELINES.get(kind);
  if (!pipelineOf) throw beyondRepair(`has one of the kind ${quote(kind)}, not byte-level BPE or SentencePiece`);
  const tokens = readTokens(metadata, rows);
  const pipeline = pipelineOf(metadata, tokens, warn);
  return { tokens, ...pipeline, ...readSpecialTokens(metadata, tokens, pipeline, warn) };
}
