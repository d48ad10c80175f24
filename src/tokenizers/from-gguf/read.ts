// What a GGUF says of its tokenizer, as llama.cpp reads it: the kind, the roles of tokens, and what is put around a text.
import { type GgufMetadata, metadataNumber, metadataString, plainValue } from '../../containers/gguf/values.js';
import { quote } from '../files.js';
import { KNOWN_STOPS, knownStops, ROLES, type Role, roleKey, STOP_ROLES } from '../special-tokens.js';
import { stripsAfter, stripsBefore } from '../stripping.js';
import { TOKEN_TYPE, type Warn } from '../vocabulary.js';
import { byteLevelPipeline, characterPipeline, sentencePiecePipeline } from './bpe.js';
import { markContinuations, restoreMask, unigramPipeline, wordPiecePipeline } from './encoders.js';
import {
  beyondRepair,
  isAdded,
  type Pipeline,
  PREFIX,
  type Respelling,
  readFlag,
  readTokens,
  type Token,
  type Tokens,
} from './tokens.js';

interface SpecialTokens {
  readonly roles: ReadonlyMap<Role, Token>;
  /** The roles that tokenizer_config.json may name. transformers matches each named token whole, wherever it occurs. */
  readonly named: ReadonlyMap<Role, Token>;
  /** The entries of `added_tokens`, as they are written. */
  readonly added: readonly { readonly id: number; readonly content: string }[];
  /** What goes before and after every text. */
  readonly before: Token | undefined;
  readonly after: Token | undefined;
  /** What an encoder has between two texts. Undefined for a decoder, which wraps each of them. */
  readonly between: readonly Token[] | undefined;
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
  // XLM-RoBERTa's folder names no mask, so the converter writes no key for it.
  const mask = pipeline.model.type === 'Unigram' && byId.find(({ text }) => text === '<mask>');
  if (mask && !roles.has('mask')) roles.set('mask', mask);
  if (!roles.has('eos') && pipeline.model.type !== 'WordPiece')
    warn('special-token', 'The GGUF names no end-of-text token. Set eos_token_id in config.json.');
  return roles;
}

/** The converter gives these names only to tokenizers whose mask swallows the space before it, though llama.cpp's does not. */
const STRIPPING_MASKS = new Map([
  ['roberta-bpe', '<mask>'],
  ['modern-bert', '[MASK]'],
]);

/** A decoder may have a separator too, but no mask. */
function isEncoder(metadata: GgufMetadata, { model }: Pipeline, roles: ReadonlyMap<Role, Token>): boolean {
  const causal = metadata.get(`${metadataString(metadata, 'general.architecture')}.attention.causal`);
  return model.type !== 'BPE' || roles.has('mask') || (causal !== undefined && plainValue(causal) === false);
}

/** llama.cpp joins two texts with the EOS, if it adds one, and then with the separator, if it adds that. */
function readBetween(
  metadata: GgufMetadata,
  pipeline: Pipeline,
  sep: Token | undefined,
  after: Token,
): Token[] | undefined {
  if (pipeline.model.type === 'WordPiece') {
    const isDoubled = readFlag(metadata, 'add_eos_token', false) && readFlag(metadata, 'add_sep_token', false);
    return isDoubled ? [after, after] : [after];
  }
  if (readFlag(metadata, 'add_sep_token', pipeline.addsSepByDefault ?? false)) return [after, sep ?? after];
  return sep === after || pipeline.model.type === 'Unigram' ? [after] : undefined;
}

function readSpecialTokens(metadata: GgufMetadata, tokens: Tokens, pipeline: Pipeline, warn: Warn): SpecialTokens {
  const byId = [...tokens.values()];
  const roles = readRoles(metadata, byId, pipeline, warn);
  const named = new Map([...roles].filter(([role, token]) => isMarker(token) && !onlyStops(role, token)));
  const { printedMarkers = [] } = pipeline;
  const withRole = new Set(named.values());
  const modelName = metadataString(metadata, 'general.name') ?? '';
  const preTokenizer = metadataString(metadata, `${PREFIX}pre`) ?? '';
  const isWordPiece = pipeline.model.type === 'WordPiece';
  const added = byId
    .filter((token) => isAdded(token) || withRole.has(token))
    .map((token) => ({
      id: token.id,
      content: token.text,
      single_word: false,
      lstrip: stripsBefore(token.text, modelName, preTokenizer) || STRIPPING_MASKS.get(preTokenizer) === token.text,
      rstrip: stripsAfter(token.text, modelName),
      // An uncased model finds its added words in any case.
      normalized: isWordPiece && token.type === TOKEN_TYPE.userDefined && !withRole.has(token),
      special: token.type !== TOKEN_TYPE.userDefined || withRole.has(token) || printedMarkers.includes(token.text),
    }));

  function addedToText(role: 'bos' | 'eos', byDefault: boolean): Token | undefined {
    if (!readFlag(metadata, `add_${role}_token`, byDefault)) return undefined;
    if (!roles.has(role)) warn('special-token', `The GGUF adds its ${role} token to every text, but names none.`);
    return roles.get(role);
  }

  const after = isWordPiece ? roles.get('sep') : addedToText('eos', pipeline.addsEosByDefault ?? false);
  return {
    roles,
    named,
    added,
    before: pipeline.forcesBos ? roles.get('bos') : addedToText('bos', pipeline.addsBosByDefault),
    after,
    between:
      after && isEncoder(metadata, pipeline, roles)
        ? readBetween(metadata, pipeline, roles.get('sep'), after)
        : undefined,
    knownStops: knownStops({ texts: [...tokens.keys()], types: byId.map(({ type }) => type) }),
  };
}

export interface StatedTokenizer extends Pipeline, SpecialTokens {
  readonly tokens: Tokens;
}

interface Kind {
  readonly pipeline: (metadata: GgufMetadata, tokens: Tokens, warn: Warn) => Pipeline;
  readonly respell?: Respelling;
}

const KINDS = new Map<string, Kind>([
  ['gpt2', { pipeline: byteLevelPipeline }],
  ['llama', { pipeline: sentencePiecePipeline }],
  ['gemma4', { pipeline: characterPipeline }],
  ['bert', { pipeline: wordPiecePipeline, respell: markContinuations }],
  ['t5', { pipeline: unigramPipeline, respell: restoreMask }],
]);

export function readStatedTokenizer(metadata: GgufMetadata, rows: number, warn: Warn): StatedTokenizer {
  const kind = metadataString(metadata, `${PREFIX}model`);
  if (kind === undefined) throw beyondRepair('holds none');
  const known = KINDS.get(kind);
  if (!known) throw beyondRepair(`has one of the kind ${quote(kind)}, not byte-level BPE, SentencePiece or WordPiece`);
  const tokens = readTokens(metadata, rows, known.respell);
  const pipeline = known.pipeline(metadata, tokens, warn);
  return { tokens, ...pipeline, ...readSpecialTokens(metadata, tokens, pipeline, warn) };
}
