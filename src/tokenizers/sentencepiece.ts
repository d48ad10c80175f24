import { counted } from '../text/phrases.js';
import { type Bpe, beyondMatrix, forEachMerge } from './bpe.js';
import { damaged, refuseLfsPointer, type TokenizerFile } from './files.js';
import { parseSentencePieceModel, type SentencePieceModel } from './sentencepiece-model.js';
import type { Settings } from './settings.js';
import { type Step, type TokenizerJson, unsupportedKind } from './tokenizer-json.js';
import { SPACE_MARK, TOKEN_TYPE, type TokenList, type Vocabulary, type Warn, warnOfLostSteps } from './vocabulary.js';

// llama.cpp's SentencePiece has no merges: it joins the neighbours that make the token with the highest score.

const BYTE_TOKEN = /^<0x[0-9A-F]{2}>$/;

/** In how many ways two tokens join to make this text. */
function countSplits(text: string, ids: Bpe['ids']): number {
  let splits = 0;
  for (let cut = 1; cut < text.length; cut++) {
    if (Object.hasOwn(ids, text.slice(0, cut)) && Object.hasOwn(ids, text.slice(cut))) splits++;
  }
  return splits;
}

/** A tokenizer made from a SentencePiece model lists every split of every token. Others may not. */
function warnOfUnlistedMerges(json: TokenizerJson, mergeCounts: Uint16Array, warn: Warn): void {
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

/** Scores each token by the rank of the first merge that makes it. */
export function scoreByMerges(json: TokenizerJson, warn: Warn): TokenList {
  const { texts, merges } = json.bpe;
  const scores = texts.map(() => -merges.length);
  const mergeCounts = new Uint16Array(texts.length);
  forEachMerge(json.bpe, (_left, _right, id, rank) => {
    const earlier = mergeCounts[id] ?? 0;
    if (earlier === 0) scores[id] = -rank;
    mergeCounts[id] = earlier + 1;
  });
  warnOfUnlistedMerges(json, mergeCounts, warn);
  const types = texts.map((text) => (BYTE_TOKEN.test(text ?? '') ? TOKEN_TYPE.byte : TOKEN_TYPE.normal));
  return { texts, types, scores };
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
