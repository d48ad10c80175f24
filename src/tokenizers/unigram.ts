// llama.cpp's `t5` kind of tokenizer: SentencePiece's Unigram, from tokenizer.json or from the model's own file.

import { arrayValue, type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import { namedClass, statedClassName } from './encoder-classes.js';
import { damaged, refuseLfsPointer, type TokenizerFile, unsupportedKind } from './files.js';
import { addsSpacePrefix, parseSentencePieceModel } from './sentencepiece.js';
import type { Conversion, Step, UnigramJson } from './tokenizer-json.js';
import {
  beyondMatrix,
  type Piece,
  SPACE_MARK,
  TOKEN_TYPE,
  type TokenList,
  type Vocabulary,
  warnOfLostSteps,
} from './vocabulary.js';

/** What is done to a text before it is cut into pieces. */
interface Preparation {
  /** SentencePiece's table of replacements, which is mostly NFKC. */
  readonly characterMap: Uint8Array;
  readonly composes: boolean;
  readonly spacePrefix: boolean;
  /** Whether a run of spaces counts as one, and those at the ends as none. */
  readonly dropsSpaces: boolean;
}

const LENGTH_BYTES = 4;

/** The map is the length of a trie, the trie, and texts that each end in a NUL. */
export function isWholeCharacterMap(bytes: Uint8Array): boolean {
  if (bytes.length <= LENGTH_BYTES || bytes.at(-1) !== 0) return false;
  return LENGTH_BYTES + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true) < bytes.length;
}

function preparationMetadata(file: TokenizerFile, { characterMap, composes, dropsSpaces }: Preparation): GgufMetadata {
  const metadata: GgufMetadata = new Map([
    ['tokenizer.ggml.remove_extra_whitespaces', scalarValue('bool', dropsSpaces)],
  ]);
  if (composes) metadata.set('tokenizer.ggml.normalizer.nfc', scalarValue('bool', true));
  if (characterMap.length === 0) return metadata;
  if (!isWholeCharacterMap(characterMap)) throw damaged(file, 'has a precompiled_charsmap that is cut short');
  return metadata.set('tokenizer.ggml.precompiled_charsmap', arrayValue('uint8', [...characterMap]));
}

/** Of two pieces with one text the later counts, as in transformers, and the earlier id is unused. */
function tokensOf(pieces: readonly Piece[]): TokenList {
  const ids = new Map(pieces.map(({ text }, id) => [text, id]));
  for (const [id, { text, type }] of pieces.entries()) if (type === TOKEN_TYPE.unknown) ids.set(text, id);
  const kept = pieces.map((piece, id) => (ids.get(piece.text) === id ? piece : undefined));
  return {
    texts: kept.map((piece) => piece?.text),
    types: kept.map((piece) => piece?.type),
    scores: kept.map((piece) => piece?.score),
  };
}

function unigram(
  file: TokenizerFile,
  pieces: readonly Piece[],
  steps: Preparation,
  conversion: Conversion,
): Vocabulary {
  const { json, request, settings, warn } = conversion;
  const special = json?.addedTokens.flatMap(({ special, content }) => (special ? [content] : [])) ?? [];
  const canBeLeftOut = ({ text, type }: Piece): boolean =>
    type === TOKEN_TYPE.control || settings.specialTexts.has(text) || special.includes(text);
  const last = pieces.findLastIndex((piece) => !canBeLeftOut(piece));
  if (last >= request.rows) throw beyondMatrix(file, pieces[last]?.text ?? '', last, request.rows);

  const tokens = tokensOf(pieces.slice(0, request.rows));
  const unknownId = tokens.types.indexOf(TOKEN_TYPE.unknown);
  if (unknownId === -1) throw damaged(file, 'has no token for unknown text, which llama.cpp needs for Unigram');
  if (steps.dropsSpaces && !steps.spacePrefix) {
    const found = 'Where llama.cpp drops extra spaces it also puts one before the text, and this tokenizer does not';
    warn('tokenizer-normalizer', `${found}. The first word of a text gets other token ids.`);
  }
  const { spacePrefix, dropsSpaces } = steps;
  const metadata = preparationMetadata(file, steps);
  return { model: 't5', preTokenizer: 'default', file, tokens, spacePrefix, dropsSpaces, unknownId, metadata };
}

/** The ways in which transformers has spelled SentencePiece's `remove_extra_whitespaces`. */
function dropsSpaces({ type, pattern, content }: Step): boolean {
  if (type === 'Replace') return pattern?.Regex === ' {2,}' && (content === ' ' || content === SPACE_MARK);
  return type === 'WhitespaceSplit';
}

function isFollowed(step: Step, steps: Preparation): boolean {
  if (step.type === 'Strip') return steps.dropsSpaces;
  if (step.type === 'Replace' && step.pattern?.String === ' ') return step.content === SPACE_MARK;
  return ['Precompiled', 'NFC', 'Metaspace'].includes(step.type) || dropsSpaces(step) || addsSpacePrefix(step);
}

export function unigramFromJson(json: UnigramJson, conversion: Conversion): Vocabulary {
  const { file, pieces } = json;
  const steps = [...json.normalizers, ...json.preTokenizers];
  const encodedMap = steps.find(({ type }) => type === 'Precompiled')?.precompiled_charsmap;
  const characterMap = Buffer.from(encodedMap ?? '', 'base64');
  if (namedClass('t5', conversion)) {
    // Such a class takes only the character map from the file.
    const spacePrefix = conversion.settings.config.add_prefix_space ?? true;
    return unigram(file, pieces, { characterMap, composes: false, spacePrefix, dropsSpaces: true }, conversion);
  }
  const preparation = {
    characterMap,
    composes: steps.some(({ type }) => type === 'NFC'),
    spacePrefix: steps.some(addsSpacePrefix),
    dropsSpaces: steps.some(dropsSpaces),
  };
  const lost = steps.filter((step) => !isFollowed(step, preparation)).map(({ type }) => type);
  warnOfLostSteps(file, lost, conversion.warn);
  return unigram(file, pieces, preparation, conversion);
}

const control = (text: string): Piece => ({ text, score: 0, type: TOKEN_TYPE.control });

/** fairseq put four tokens of its own where SentencePiece has three, so every other id is higher by one. */
function inFairseqOrder(pieces: readonly Piece[]): Piece[] {
  const unknown = { text: '<unk>', score: 0, type: TOKEN_TYPE.unknown };
  return [...['<s>', '<pad>', '</s>'].map(control), unknown, ...pieces.slice(3), control('<mask>')];
}

/** The file does not say which ids its pieces have in the model. That is built into the class. */
export function unigramFromModel(file: TokenizerFile, conversion: Conversion): Vocabulary {
  const { settings } = conversion;
  refuseLfsPointer(file);
  const model = parseSentencePieceModel(file.bytes);
  if (!model) throw damaged(file, 'is not a whole SentencePiece model');
  if (model.algorithm !== 'Unigram') throw unsupportedKind(file, `SentencePiece ${model.algorithm} under this name`);
  if (model.pieces.some(({ type }) => type === TOKEN_TYPE.byte))
    throw unsupportedKind(file, 'Unigram with byte fallback');

  const className =
    statedClassName(conversion) ?? (file.name === 'spiece.model' ? 'T5Tokenizer' : 'XLMRobertaTokenizer');
  const isXlmRoberta = className === 'XLMRobertaTokenizer';
  if (!isXlmRoberta && className !== 'T5Tokenizer') throw unknownOrder(file, className);

  const pieces = isXlmRoberta ? inFairseqOrder(model.pieces) : model.pieces;
  const spacePrefix = settings.config.add_prefix_space ?? true;
  const preparation = { characterMap: model.characterMap, composes: false, spacePrefix, dropsSpaces: true };
  const vocabulary = unigram(file, pieces, preparation, conversion);
  if (isXlmRoberta) return vocabulary;
  const end = [settings.namedTokens.get('eos_token') ?? '</s>'];
  return { ...vocabulary, postProcessing: { before: [], after: end, between: end } };
}

function unknownOrder(file: TokenizerFile, className: string): WeightsmithError {
  return new WeightsmithError(
    'unsupported',
    `${file.location} has no tokenizer.json beside it, and the ids that the class ${className} gives its pieces are not ` +
      'known. Load the tokenizer in transformers and save it, which writes a tokenizer.json.',
  );
}
