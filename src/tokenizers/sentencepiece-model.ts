// The parts of SentencePiece's ModelProto that matter to llama.cpp.
import { PbfReader } from 'pbf';
import { MAX_TOKENS, TOKEN_TYPE } from './vocabulary.js';

interface Piece {
  text: string;
  score: number;
  type: number;
}

export interface SentencePieceModel {
  readonly pieces: Piece[];
  algorithm: string;
  bosId: number;
  eosId: number;
  /** The name of the normalization rule, if it changes any text. */
  normalization: string | undefined;
  addDummyPrefix: boolean;
  removeExtraWhitespace: boolean;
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
  let changesText = false;
  reader.readMessage((field) => {
    if (field === NORMALIZER_FIELD.name) name = reader.readString();
    else if (field === NORMALIZER_FIELD.characterMap) changesText = reader.readBytes().length > 0;
    else if (field === NORMALIZER_FIELD.addDummyPrefix) model.addDummyPrefix = reader.readBoolean();
    else if (field === NORMALIZER_FIELD.removeExtraWhitespace) model.removeExtraWhitespace = reader.readBoolean();
  }, undefined);
  model.normalization = changesText ? name : undefined;
}

/** Gives undefined for bytes that are not a whole SentencePiece model, such as Llama 3's tiktoken file. */
export function parseSentencePieceModel(bytes: Uint8Array): SentencePieceModel | undefined {
  // The values of fields that are absent.
  const model: SentencePieceModel = {
    pieces: [],
    algorithm: 'Unigram',
    bosId: 1,
    eosId: 2,
    normalization: undefined,
    addDummyPrefix: true,
    removeExtraWhitespace: true,
  };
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
