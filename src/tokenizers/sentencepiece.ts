import { beyondMatrix } from './bpe.js';
import type { TokenizerFile } from './files.js';
import { warnOfLostSteps } from './lost-steps.js';
import { scoreByMerges } from './merge-scores.js';
import type { Warn } from './request.js';
import { parseSentencePieceModel, type SentencePieceModel } from './sentencepiece-model.js';
import type { Settings } from './settings.js';
import type { Step } from './steps.js';
import { type TokenizerJson, unsupportedKind } from './tokenizer-json.js';
import { damaged, refuseLfsPointer } from './validate.js';
import { SPACE_MARK, TOKEN_TYPE, type TokenList, type Vocabulary } from './vocabulary.js';

const SENTENCEPIECE = { model: 'llama', preTokenizer: 'default' } as const;

function tokensOf(pieces: SentencePieceModel['pieces']): TokenList {
  return {
    texts: pieces.map((piece) => piece.text),
    // Whether such a piece is matched whole is for the added tokens to say.
    types: pieces.map((piece) => (piece.type === TOKEN_TYPE.userDefined ? TOKEN_TYPE.normal : piece.type)),
    scores: pieces.map((piece) => piece.score),
  };
}

function warnOfMissingBytes(file: TokenizerFile, tokens: TokenList, warn: Warn): void {
  const bytes = tokens.types.filter((type) => type === TOKEN_TYPE.byte).length;
  if (bytes === 256) return;
  warn(
    'tokenizer-bytes',
    `${file.name} has tokens for ${bytes} of the 256 bytes. llama.cpp fails on text that needs one of the others.`,
  );
}

export function sentencePieceFromModel(file: TokenizerFile, settings: Settings, rows: number, warn: Warn): Vocabulary {
  refuseLfsPointer(file);
  const model = parseSentencePieceModel(file.bytes);
  if (!model) {
    throw damaged(
      file,
      'is not a whole SentencePiece model, and there is no tokenizer.json, which a tiktoken file needs',
    );
  }
  if (model.algorithm === 'Unigram') {
    warn(
      'tokenizer-merges',
      `${file.name} is a Unigram model. llama.cpp runs it as BPE, which splits some words otherwise.`,
    );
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

function addsSpacePrefix(step: Step): boolean {
  if (step.type === 'Prepend') return step.prepend === SPACE_MARK;
  return step.type === 'Metaspace' && step.prepend_scheme !== 'never' && step.add_prefix_space !== false;
}

/** What a step does beyond marking spaces, which llama.cpp does too. */
function lostPart(step: Step): string[] {
  const isOnSpaces = step.pattern?.String === ' ';
  if (step.type === 'Metaspace') return step.split ? ['a split at every space'] : [];
  if (step.type === 'Replace' && isOnSpaces && step.content === SPACE_MARK) return [];
  // Gemma splits at spaces after it has replaced them all.
  if (step.type === 'Split' && isOnSpaces) return [];
  return addsSpacePrefix(step) ? [] : [step.type];
}

/** Added tokens may rename pieces, and may follow the last one. */
function agree(model: SentencePieceModel, json: TokenizerJson): boolean {
  const added = new Set(json.addedTokens.map((token) => token.id));
  const { texts } = json.bpe;
  const isSame = (text: string | undefined, id: number): boolean => added.has(id) || text === model.pieces[id]?.text;
  const hasNoMore = model.pieces.every((_, id) => id < texts.length || added.has(id));
  return model.algorithm === 'BPE' && hasNoMore && texts.every(isSame);
}

/** tokenizer.model has the true scores, but transformers reads tokenizer.json, so that wins a disagreement. */
function chooseTokens(json: TokenizerJson, modelFile: TokenizerFile | undefined, warn: Warn): TokenList {
  if (!modelFile) return scoreByMerges(json, warn);
  refuseLfsPointer(modelFile);
  const model = parseSentencePieceModel(modelFile.bytes);
  if (model && agree(model, json)) return tokensOf(model.pieces.slice(0, json.bpe.texts.length));
  warn('tokenizer-conflict', `${modelFile.name} does not hold the tokens of ${json.file.name}, so it is passed over.`);
  return scoreByMerges(json, warn);
}

export function sentencePieceFromJson(
  json: TokenizerJson,
  modelFile: TokenizerFile | undefined,
  settings: Settings,
  warn: Warn,
): Vocabulary {
  const steps = [...json.normalizers, ...json.preTokenizers];
  warnOfLostSteps(json.file, steps.flatMap(lostPart), warn);
  const tokens = chooseTokens(json, modelFile, warn);
  warnOfMissingBytes(json.file, tokens, warn);
  // Only this class lets the setting change what tokenizer.json declares.
  const statedPrefix = settings.className === 'LlamaTokenizer' ? settings.config.add_prefix_space : undefined;
  return { ...SENTENCEPIECE, file: json.file, tokens, spacePrefix: statedPrefix ?? steps.some(addsSpacePrefix) };
}
