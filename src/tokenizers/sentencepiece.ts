// The vocabulary of a SentencePiece tokenizer, from tokenizer.model, from tokenizer.json, or from both.

import { PbfReader } from 'pbf';
import { counted } from '../text/phrases.js';
import { damaged, refuseLfsPointer, type TokenizerFile, unsupportedKind } from './files.js';
import type { BpeJson, Conversion, Step } from './tokenizer-json.js';
import {
  type Bpe,
  beyondMatrix,
  forEachMerge,
  MAX_TOKENS,
  type Piece,
  SPACE_MARK,
  TOKEN_TYPE,
  type TokenList,
  type Vocabulary,
  type Warn,
  warnOfLostSteps,
} from './vocabulary.js';

/** The fields of SentencePiece's ModelProto that matter to llama.cpp, with the values of those that are absent. */
class SentencePieceModel {
  readonly pieces: Piece[] = [];
  algorithm = 'Unigram';
  bosId = 1;
  eosId = 2;
  /** The name of the normalization rule, if it changes any text. */
  normalization: string | undefined;
  characterMap: Uint8Array = new Uint8Array();
  addDummyPrefix = true;
  removeExtraWhitespace = true;
}

const MODEL_FIELD = { piece: 1, trainer: 2, normalizer: 3 };
const PIECE_FIELD = { text: 1, score: 2, type: 3 };
const TRAINER_FIELD = { algorithm: 3, bosId: 41, eosId: 42 };
const NORMALIZER_FIELD = { name: 1, characterMap: 2, addDummyPrefix: 3, removeExtraWhitespace: 4 };
const ALGORITHMS = ['unknown', 'Unigram', 'BPE', 'word', 'character'];

/** pbf's own readString drops a leading U+FEFF, which is a piece in real vocabularies. */
const utf8 = new TextDecoder('utf-8', { ignoreBOM: true });

function readPieceField(field: number, piece: Piece, reader: PbfReader): void {
  if (field === PIECE_FIELD.text) piece.text = utf8.decode(reader.readBytes());
  else if (field === PIECE_FIELD.score) piece.score = reader.readFloat();
  else if (field === PIECE_FIELD.type) piece.type = reader.readVarint();
}

function readTrainerField(field: number, model: SentencePieceModel, reader: PbfReader): void {
  if (field === TRAINER_FIELD.algorithm) model.algorithm = ALGORITHMS[reader.readVarint()] ?? 'unknown';
  else if (field === TRAINER_FIELD.bosId) model.bosId = reader.readVarint(true);
  else if (field === TRAINER_FIELD.eosId) model.eosId = reader.readVarint(true);
}

function readNormalizer(model: SentencePieceModel, reader: PbfReader): void {
  let name = 'a custom rule';
  reader.readMessage((field) => {
    if (field === NORMALIZER_FIELD.name) name = reader.readString();
    else if (field === NORMALIZER_FIELD.characterMap) model.characterMap = reader.readBytes();
    else if (field === NORMALIZER_FIELD.addDummyPrefix) model.addDummyPrefix = reader.readBoolean();
    else if (field === NORMALIZER_FIELD.removeExtraWhitespace) model.removeExtraWhitespace = reader.readBoolean();
  }, undefined);
  model.normalization = model.characterMap.length > 0 ? name : undefined;
}

/** Gives undefined for bytes that are not a whole SentencePiece model, such as Llama 3's tiktoken file. */
export function parseSentencePieceModel(bytes: Uint8Array): SentencePieceModel | undefined {
  const model = new SentencePieceModel();
  const reader = new PbfReader(bytes);
  // The specs follow the pieces, so they are missing from a file that was cut between two pieces.
  let hasSpecs = false;
  try {
    reader.readFields((field) => {
      if (field === MODEL_FIELD.piece) {
        if (model.pieces.length === MAX_TOKENS) throw new RangeError('Too many pieces for a model.');
        model.pieces.push(reader.readMessage(readPieceField, { text: '', score: 0, type: TOKEN_TYPE.normal }));
      } else if (field === MODEL_FIELD.trainer) reader.readMessage(readTrainerField, model);
      else if (field === MODEL_FIELD.normalizer) readNormalizer(model, reader);
      hasSpecs ||= field === MODEL_FIELD.trainer;
    }, undefined);
  } catch {
    return undefined;
  }
  const isWhole = hasSpecs && reader.pos === bytes.length && model.pieces.length > 0;
  return isWhole && model.pieces.every((piece) => piece.text !== '') ? model : undefined;
}

const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;

export function typesByText(texts: TokenList['texts']): number[] {
  return texts.map((text) => (BYTE_TOKEN.test(text ?? '') ? TOKEN_TYPE.byte : TOKEN_TYPE.normal));
}

/** In how many ways two tokens join to make this text. */
function countSplits(text: string, ids: Bpe['ids']): number {
  let splits = 0;
  for (let cut = 1; cut < text.length; cut++) {
    if (Object.hasOwn(ids, text.slice(0, cut)) && Object.hasOwn(ids, text.slice(cut))) splits++;
  }
  return splits;
}

/** A tokenizer made from a SentencePiece model lists every split of every token. Others may not. */
function warnOfUnlistedMerges(json: BpeJson, mergeCounts: Uint16Array, warn: Warn): void {
  const added = new Set(json.addedTokens.map((token) => token.id));
  const unlisted = json.bpe.texts.filter(
    (text, id) => text !== undefined && !added.has(id) && countSplits(text, json.bpe.ids) > (mergeCounts[id] ?? 0),
  );
  if (unlisted.length === 0) return;
  warn(
    'tokenizer-merges',
    `llama.cpp can build ${counted(unlisted.length, 'token')} from pairs that are not among the merges of ` +
      `${json.file.name}, so some text may get other token ids.`,
  );
}

/**
 * llama.cpp's SentencePiece has no merges: it joins the neighbours that make the token with the highest score. So each
 * token is scored by the rank of the first merge that makes it.
 */
function scoreByMerges(json: BpeJson, warn: Warn): TokenList {
  const { texts, merges } = json.bpe;
  const scores = texts.map(() => -merges.length);
  const mergeCounts = new Uint16Array(texts.length);
  forEachMerge(json.bpe, (_left, _right, id, rank) => {
    const earlier = mergeCounts[id] ?? 0;
    if (earlier === 0) scores[id] = -rank;
    mergeCounts[id] = earlier + 1;
  });
  warnOfUnlistedMerges(json, mergeCounts, warn);
  return { texts, types: typesByText(texts), scores };
}

const SENTENCEPIECE = { model: 'llama', preTokenizer: 'default' } as const;

function tokensOf(pieces: SentencePieceModel['pieces']): TokenList {
  return {
    texts: pieces.map((piece) => piece.text),
    // Whether such a piece is matched whole is for the added tokens to say.
    types: pieces.map((piece) => (piece.type === TOKEN_TYPE.userDefined ? TOKEN_TYPE.normal : piece.type)),
    scores: pieces.map((piece) => piece.score),
  };
}

export function warnOfMissingBytes(file: TokenizerFile, tokens: TokenList, warn: Warn): void {
  const bytes = tokens.types.filter((type) => type === TOKEN_TYPE.byte).length;
  if (bytes === 256) return;
  const message = `${file.name} has tokens for ${bytes} of the 256 bytes. llama.cpp fails on text that needs one of the others.`;
  warn('tokenizer-bytes', message);
}

export function sentencePieceFromModel(file: TokenizerFile, { request, settings, warn }: Conversion): Vocabulary {
  const { rows } = request;
  refuseLfsPointer(file);
  const model = parseSentencePieceModel(file.bytes);
  if (!model) {
    const fault = 'is not a whole SentencePiece model, and there is no tokenizer.json, which a tiktoken file needs';
    throw damaged(file, fault);
  }
  if (model.algorithm === 'Unigram') {
    const message = `${file.name} is a Unigram model. llama.cpp runs it as BPE, which splits some words otherwise.`;
    warn('tokenizer-merges', message);
  } else if (model.algorithm !== 'BPE') throw unsupportedKind(file, `SentencePiece ${model.algorithm}`);
  const { pieces } = model;
  const last = pieces.findLastIndex(({ text }) => !settings.specialTexts.has(text));
  if (last >= rows) throw beyondMatrix(file, pieces[last]?.text ?? '', last, rows);

  const lostSteps = model.normalization === undefined ? [] : [model.normalization];
  if (model.removeExtraWhitespace) lostSteps.push('remove_extra_whitespaces');
  warnOfLostSteps(file, lostSteps, warn);
  const tokens = tokensOf(pieces.slice(0, rows));
  warnOfMissingBytes(file, tokens, warn);
  return {
    ...SENTENCEPIECE,
    file,
    tokens,
    spacePrefix: settings.config.add_prefix_space ?? model.addDummyPrefix,
    impliedTokens: pieces.flatMap(({ text, type }, id) =>
      type === TOKEN_TYPE.userDefined ? [{ id, text, special: false }] : [],
    ),
    fallbackIds: { bos: model.bosId, eos: model.eosId },
  };
}

export function addsSpacePrefix(step: Step): boolean {
  if (step.type === 'Prepend') return step.prepend === SPACE_MARK;
  return step.type === 'Metaspace' && step.prepend_scheme !== 'never' && step.add_prefix_space !== false;
}

/** What a step does beyond marking spaces, which llama.cpp does too. */
export function lostEffects(step: Step): string[] {
  const isOnSpaces = step.pattern?.String === ' ';
  if (step.type === 'Metaspace') return step.split ? ['a split at every space'] : [];
  if (step.type === 'Replace' && isOnSpaces && step.content === SPACE_MARK) return [];
  // Gemma splits at spaces after it has replaced them all.
  if (step.type === 'Split' && isOnSpaces) return [];
  return addsSpacePrefix(step) ? [] : [step.type];
}

/** Added tokens may rename pieces, and may follow the last one. */
function agree(model: SentencePieceModel, json: BpeJson): boolean {
  const added = new Set(json.addedTokens.map((token) => token.id));
  const { texts } = json.bpe;
  const isSame = (text: string | undefined, id: number): boolean => added.has(id) || text === model.pieces[id]?.text;
  const hasNoMore = model.pieces.every((_, id) => id < texts.length || added.has(id));
  return model.algorithm === 'BPE' && hasNoMore && texts.every(isSame);
}

/** tokenizer.model has the true scores, but transformers reads tokenizer.json, so that wins a disagreement. */
function chooseTokens(json: BpeJson, modelFile: TokenizerFile | undefined, warn: Warn): TokenList {
  if (!modelFile) return scoreByMerges(json, warn);
  refuseLfsPointer(modelFile);
  const model = parseSentencePieceModel(modelFile.bytes);
  if (model && agree(model, json)) return tokensOf(model.pieces.slice(0, json.bpe.texts.length));
  warn('tokenizer-conflict', `${modelFile.name} does not hold the tokens of ${json.file.name}, so it is passed over.`);
  return scoreByMerges(json, warn);
}

export function sentencePieceFromJson(json: BpeJson, { files, settings, warn }: Conversion): Vocabulary {
  const steps = [...json.normalizers, ...json.preTokenizers];
  warnOfLostSteps(json.file, steps.flatMap(lostEffects), warn);
  const tokens = chooseTokens(json, files.get('tokenizer.model'), warn);
  warnOfMissingBytes(json.file, tokens, warn);
  // Only this class lets the setting change what tokenizer.json declares.
  const statedPrefix = settings.className === 'LlamaTokenizer' ? settings.config.add_prefix_space : undefined;
  return { ...SENTENCEPIECE, file: json.file, tokens, spacePrefix: statedPrefix ?? steps.some(addsSpacePrefix) };
}
