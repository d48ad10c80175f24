// llama.cpp's `bert` kind of tokenizer: WordPiece, from tokenizer.json or vocab.txt. A GGUF marks the pieces that start
// a word, with ▁, where BERT marks those that continue one, with ##.

import { scalarValue } from '../containers/gguf/values.js';
import { counted, listSome } from '../text/phrases.js';
import { namedClass, statedClassName } from './encoder-classes.js';
import { damaged, quote, readText, type TokenizerFile, unsupportedKind } from './files.js';
import type { Conversion, WordPieceJson } from './tokenizer-json.js';
import {
  beyondMatrix,
  SPACE_MARK,
  TOKEN_TYPE,
  type TokenList,
  type Vocabulary,
  type Warn,
  warnOfLostSteps,
} from './vocabulary.js';

export const CONTINUATION = '##';
const LOWERCASE_KEY = 'tokenizer.ggml.normalizer.lowercase';
const STRIP_ACCENTS_KEY = 'tokenizer.ggml.normalizer.strip_accents';

/** The options of BertNormalizer that tokenizer_config.json can set too, under the names that it has for them. */
interface Normalizing {
  readonly do_lower_case: boolean;
  readonly strip_accents: boolean;
  readonly tokenize_chinese_chars: boolean;
}

/** transformers' BERT classes make their own normalizer from the config, whatever tokenizer.json declares. */
function normalizingOfClass({ settings: { config } }: Conversion): Normalizing {
  const lowercases = config.do_lower_case !== false;
  return {
    do_lower_case: lowercases,
    strip_accents: typeof config.strip_accents === 'boolean' ? config.strip_accents : lowercases,
    tokenize_chinese_chars: config.tokenize_chinese_chars !== false,
  };
}

function normalizingOfSteps({ normalizers }: WordPieceJson): Normalizing {
  const bert = normalizers.find(({ type }) => type === 'BertNormalizer');
  const has = (wanted: string): boolean => normalizers.some(({ type }) => type === wanted);
  const bertLowercases = bert !== undefined && bert.lowercase !== false;
  return {
    do_lower_case: bertLowercases || has('Lowercase'),
    strip_accents: (bert?.strip_accents ?? bertLowercases) || has('StripAccents'),
    tokenize_chinese_chars: bert !== undefined && bert.handle_chinese_chars !== false,
  };
}

function warnOfOtherSteps(
  { file, normalizers, preTokenizers }: WordPieceJson,
  stripsAccents: boolean,
  warn: Warn,
): void {
  const followed = [
    'BertNormalizer',
    'Lowercase',
    'StripAccents',
    'BertPreTokenizer',
    ...(stripsAccents ? ['NFD'] : []),
  ];
  const steps = [...normalizers, ...preTokenizers].map(({ type }) => type);
  const lost = steps.filter((type) => !followed.includes(type));
  warnOfLostSteps(file, lost, warn);
  if (steps.includes('BertPreTokenizer')) return;
  const found = `llama.cpp splits text at every space and punctuation mark, and ${file.name} has no BertPreTokenizer`;
  warn('tokenizer-normalizer', `${found} to do the same. Some text may get other token ids.`);
}

function normalizingOfJson(json: WordPieceJson, conversion: Conversion): Normalizing {
  const { settings, warn } = conversion;
  const declared = normalizingOfSteps(json);
  // Where no class is named, the config's own word for case shows that it was written for one of BERT's.
  const isUnnamedBert = statedClassName(conversion) === undefined && typeof settings.config.do_lower_case === 'boolean';
  if (!isUnnamedBert && !namedClass('bert', conversion)) {
    warnOfOtherSteps(json, declared.strip_accents, warn);
    return declared;
  }
  const built = normalizingOfClass(conversion);
  const keys = Object.keys(built) as (keyof Normalizing)[];
  const differing = keys.filter((key) => built[key] !== declared[key]).map((key) => `${key} ${built[key]}`);
  if (differing.length > 0) {
    const found = `tokenizer_config.json sets or implies ${listSome(differing)}, and ${json.file.name} says otherwise`;
    warn('tokenizer-conflict', `${found}. The config wins, as it does in transformers.`);
  }
  return built;
}

/** Korean vowels and finals, and the vowel signs of Indic scripts, which transformers keeps when it strips accents. */
const LOST_WITH_ACCENTS = /[\u1160-\u11ff\p{Mc}]/u;
/** English vocabularies have a few such tokens, a quarter of this share. */
const NOTABLE_SHARE = 0.01;

function warnOfOtherScripts({ file, tokens }: Vocabulary, normalizing: Normalizing, warn: Warn): void {
  if (!normalizing.tokenize_chinese_chars) {
    const found = 'llama.cpp makes a word of each Chinese character, and this tokenizer does not';
    warn('tokenizer-normalizer', `${found} (tokenize_chinese_chars). Chinese and Japanese text gets other token ids.`);
  }
  if (!normalizing.strip_accents) return;
  const unreachable = tokens.texts.filter((text) => LOST_WITH_ACCENTS.test(text ?? '')).length;
  if (unreachable <= NOTABLE_SHARE * tokens.texts.length) return;
  warn(
    'tokenizer-normalizer',
    'Along with accents, llama.cpp strips the vowels of Korean and of Indic scripts, so such text gets other token ' +
      `ids. ${file.name} has ${counted(unreachable, 'token')} with them.`,
  );
}

function wordPiece(
  file: TokenizerFile,
  stated: TokenList['texts'],
  unknown: string,
  normalizing: Normalizing,
  warn: Warn,
): Vocabulary {
  // Marked as the start of a word, an empty token would match before every word.
  const texts = stated.map((text) => text || undefined);
  const unknownId = texts.indexOf(unknown);
  if (unknownId === -1) throw damaged(file, `lacks ${quote(unknown)}, which WordPiece needs for unknown words`);
  const vocabulary: Vocabulary = {
    model: 'bert',
    preTokenizer: 'default',
    file,
    tokens: { texts, types: texts.map((text) => (text === undefined ? undefined : TOKEN_TYPE.normal)), scores: [] },
    spacePrefix: false,
    dropsSpaces: true,
    unknownId,
    metadata: new Map([
      [LOWERCASE_KEY, scalarValue('bool', normalizing.do_lower_case)],
      [STRIP_ACCENTS_KEY, scalarValue('bool', normalizing.strip_accents)],
    ]),
  };
  warnOfOtherScripts(vocabulary, normalizing, warn);
  return { ...vocabulary, respell: (tokens) => markWordStarts(tokens, normalizing.do_lower_case, warn) };
}

export function wordPieceFromJson(json: WordPieceJson, conversion: Conversion): Vocabulary {
  const { file, texts, unknownToken, continuation } = json;
  if (continuation !== CONTINUATION) throw unsupportedKind(file, `WordPiece with the prefix ${quote(continuation)}`);
  return wordPiece(file, texts, unknownToken, normalizingOfJson(json, conversion), conversion.warn);
}

/** A token to a line. Of two lines with one text the later counts, as in transformers, and the earlier id is unused. */
function readLines(file: TokenizerFile, { request, settings }: Conversion): TokenList['texts'] {
  const lines = readText(file)
    .replace(/\n$/, '')
    .split('\n')
    .map((line) => line.replace(/\p{White_Space}+$/u, ''));
  const last = lines.findLastIndex((text) => text !== '' && !settings.specialTexts.has(text));
  if (last >= request.rows) throw beyondMatrix(file, lines[last] ?? '', last, request.rows);
  const ids = new Map(lines.map((text, id) => [text, id]));
  return lines.slice(0, request.rows).map((text, id) => (ids.get(text) === id ? text : undefined));
}

export function wordPieceFromLines(file: TokenizerFile, conversion: Conversion): Vocabulary {
  const { settings, warn } = conversion;
  const className = statedClassName(conversion);
  if (className !== undefined && !namedClass('bert', conversion)) {
    const found = `${file.name} is read as BertTokenizer reads it, which is all that llama.cpp can do`;
    warn('tokenizer-normalizer', `${found}. If ${className} splits words otherwise, they get other token ids.`);
  }
  const unknown = settings.namedTokens.get('unk_token') ?? '[UNK]';
  return wordPiece(file, readLines(file, conversion), unknown, normalizingOfClass(conversion), warn);
}

const LOWERCASE_WORD = /^[\p{Ll}\p{N}]+$/u;

function spellPiece(text: string): string {
  const rest = text.slice(CONTINUATION.length);
  if (!text.startsWith(CONTINUATION) || rest === '') return SPACE_MARK + text;
  // Without its ##, this one would pass for the start of a word.
  return rest.startsWith(SPACE_MARK) ? text : rest;
}

/**
 * Respells the tokens as llama.cpp looks them up. It finds an added token in the raw text, so one stays as it is, unless
 * a piece has that spelling or it must be found in any case. Then it is found as the start of a word.
 */
function markWordStarts({ texts, types }: TokenList, lowercases: boolean, warn: Warn): void {
  const pieces = new Set(texts);
  const inexact: string[] = [];
  for (const [id, text] of texts.entries()) {
    if (text === undefined) continue;
    if (types[id] === TOKEN_TYPE.normal) texts[id] = spellPiece(text);
    if (types[id] !== TOKEN_TYPE.userDefined) continue;
    const isTaken = pieces.has(CONTINUATION + text);
    if (isTaken || (lowercases && LOWERCASE_WORD.test(text))) texts[id] = SPACE_MARK + text;
    if (isTaken || (lowercases && text.toLowerCase() !== text.toUpperCase())) inexact.push(text);
  }
  if (inexact.length === 0) return;
  const found = `llama.cpp finds ${counted(inexact.length, 'added token')} (${listSome(inexact.map(quote))})`;
  warn('tokenizer-token-options', `${found} only at the start of a word, or only in the case that is written.`);
}
