// Turns the files of a Hugging Face tokenizer into GGUF metadata. A byte-level BPE vocabulary is read here, from
// tokenizer.json or from vocab.json and merges.txt.

import { arrayValue, type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { parseJsonObject } from '../text/json.js';
import { counted, groupDigits } from '../text/phrases.js';
import { addTokens } from './added-tokens.js';
import { characterBpe, isCharacterBpe } from './character-bpe.js';
import { joinsPairs, namedClass, withClassDefaults } from './encoder-classes.js';
import { quote, readText, type TokenizerFile, type TokenizerFiles } from './files.js';
import { acceptOverride, identifyPreTokenizer, unknownPreTokenizer } from './pre-tokenizer.js';
import { sentencePieceFromJson, sentencePieceFromModel } from './sentencepiece.js';
import { chatTemplateMetadata, readSettings } from './settings.js';
import { specialTokenMetadata } from './special-tokens.js';
import { settleStripping } from './stripping.js';
import { tiktokenVocabulary } from './tiktoken.js';
import { type BpeJson, type Conversion, readTokenizerJson } from './tokenizer-json.js';
import { unigramFromJson, unigramFromModel } from './unigram.js';
import {
  type Bpe,
  type GgufTokenizer,
  readVocab,
  spelledMerges,
  TOKEN_TYPE,
  type TokenizerRequest,
  type Vocabulary,
  type Warn,
  warnOfLostSteps,
} from './vocabulary.js';
import { wordPieceFromJson, wordPieceFromLines } from './wordpiece.js';

export interface TokenizerTask {
  /** The folder's location, for error messages. */
  readonly folder: string;
  readonly files: TokenizerFiles;
  readonly request: TokenizerRequest;
}

const LEADING_SPACE = 'a leading space (add_prefix_space)';
const END_OF_TEXT = '<|endoftext|>';

/** Without a tokenizer.json, the steps are those that transformers builds into the class. */
const CLASSES = [
  { name: 'GPT2Tokenizer', preTokenizer: 'gpt-2', normalizers: [] },
  { name: 'RobertaTokenizer', preTokenizer: 'gpt-2', normalizers: [] },
  { name: 'Qwen2Tokenizer', preTokenizer: 'qwen2', normalizers: ['NFC'] },
  { name: 'Qwen3_5Tokenizer', preTokenizer: 'qwen35', normalizers: ['NFC'] },
];

function byteLevel(bpe: Bpe, file: TokenizerFile, preTokenizer: string): Vocabulary {
  const merges = spelledMerges(bpe);
  const tokens = { texts: bpe.texts, types: bpe.texts.map(() => TOKEN_TYPE.normal), scores: [] };
  return { model: 'gpt2', preTokenizer, file, tokens, merges, spacePrefix: false };
}

function byteLevelFromJson(json: BpeJson, { request, warn }: Conversion): Vocabulary {
  const override = request.preTokenizer;
  const preTokenizer = override === undefined ? identifyPreTokenizer(json, warn) : acceptOverride(override, warn);
  const lostSteps = json.normalizers.map((step) => step.type);
  if (json.preTokenizers.some((step) => step.add_prefix_space)) lostSteps.push(LEADING_SPACE);
  warnOfLostSteps(json.file, lostSteps, warn);
  return byteLevel(json.bpe, json.file, preTokenizer);
}

function readMergeLines(file: TokenizerFile): string[] {
  const lines = readText(file).split('\n');
  // Other lines that start with # are merges.
  return lines.map((line) => line.trim()).filter((line) => line !== '' && !line.startsWith('#version'));
}

function byteLevelFromVocab(file: TokenizerFile, mergesFile: TokenizerFile, conversion: Conversion): Vocabulary {
  const { request, settings, warn } = conversion;
  const className = settings.className ?? request.className;
  const known = CLASSES.find(({ name }) => name === className);
  const override = request.preTokenizer;
  const preTokenizer = override === undefined ? known?.preTokenizer : acceptOverride(override, warn);
  if (preTokenizer === undefined) {
    const found = className === undefined ? 'no tokenizer_class is set' : `the class ${className} implies no known one`;
    throw unknownPreTokenizer(`${file.location} has no tokenizer.json to declare its pre-tokenizer, and ${found}`);
  }
  const leadingSpace = settings.config.add_prefix_space ? [LEADING_SPACE] : [];
  warnOfLostSteps(file, [...(known?.normalizers ?? []), ...leadingSpace], warn);

  const ids = parseJsonObject(file.bytes, file.location);
  const vocab = readVocab(ids, file, request.rows, settings.specialTexts);
  const bpe = { ...vocab, merges: readMergeLines(mergesFile), mergesFile };
  const vocabulary = byteLevel(bpe, file, preTokenizer);
  // Each of the decoders' classes makes this token special without being told to.
  const id = vocab.ids[END_OF_TEXT];
  if (id === undefined || namedClass('gpt2', conversion)) return vocabulary;
  return { ...vocabulary, impliedTokens: [{ id, text: END_OF_TEXT, special: true }], fallbackIds: { eos: id } };
}

function readVocabulary(folder: string, conversion: Conversion): Vocabulary {
  const { files, json, request } = conversion;
  const model = files.get('tokenizer.model');
  const vocab = files.get('vocab.json');
  const merges = files.get('merges.txt');
  const tiktoken = files.get('tiktoken.model');
  const lines = files.get('vocab.txt');
  const unigram = files.get('sentencepiece.bpe.model') ?? files.get('spiece.model');
  if (json?.kind === 'wordpiece') return wordPieceFromJson(json, conversion);
  if (json?.kind === 'unigram') return unigramFromJson(json, conversion);
  if (json?.kind === 'byte-level') return byteLevelFromJson(json, conversion);
  if (json && request.model === 'gemma4' && isCharacterBpe(json)) return characterBpe(json, conversion);
  if (json) return sentencePieceFromJson(json, conversion);
  if (vocab && merges) return byteLevelFromVocab(vocab, merges, conversion);
  if (tiktoken) return tiktokenVocabulary(tiktoken, conversion);
  if (model) return sentencePieceFromModel(model, conversion);
  if (unigram) return unigramFromModel(unigram, conversion);
  if (lines) return wordPieceFromLines(lines, conversion);
  const finding = vocab
    ? 'has vocab.json but no merges.txt'
    : 'has no tokenizer.json, no tokenizer.model, no tiktoken.model, no sentencepiece.bpe.model, no vocab.txt and no vocab.json with merges.txt';
  const message = `${folder} ${finding}, and a GGUF model needs its tokenizer. Copy in the tokenizer files of the base model.`;
  throw new WeightsmithError('bad-tokenizer', message);
}

const PADDING_SCORE = -10000;

/** The text by which llama.cpp knows a token: it ends at a NUL, and UTF-8 cannot hold half a surrogate pair. */
function asLoaded(text: string): string {
  return text.replace(/\0.*/s, '').replace(/\p{Cs}/gu, '\ufffd');
}

/** llama.cpp aborts on two tokens of one text. It renames empty ones itself. */
function distinctTexts({ tokens, file }: Vocabulary): Set<string> {
  const seen = new Set<string>();
  for (const [id, text] of tokens.texts.entries()) {
    const loaded = asLoaded(text ?? '');
    if (loaded !== '' && seen.has(loaded)) {
      const first = tokens.texts.findIndex((other) => asLoaded(other ?? '') === loaded);
      throw new WeightsmithError(
        'bad-tokenizer',
        `The tokenizer of ${file.location} has the token ${quote(loaded)} twice, as ids ${first} and ${id}, and ` +
          'llama.cpp cannot load that. Rename the one that the model does not use, in every file that lists it.',
      );
    }
    seen.add(loaded);
  }
  return seen;
}

/** The token list with one token for each row of the embedding matrix, and what goes with it. */
function tokenMetadata(vocabulary: Vocabulary, rows: number, warn: Warn): GgufMetadata {
  const { tokens } = vocabulary;
  const taken = distinctTexts(vocabulary);
  let padded = 0;
  function padding(id: number): string {
    padded++;
    let text = `[PAD${id}]`;
    while (taken.has(text)) text += '_';
    return text;
  }
  const byRow = <Value>(valueAt: (id: number) => Value): Value[] =>
    Array.from({ length: rows }, (_, id) => valueAt(id));
  const texts = byRow((id) => tokens.texts[id] ?? padding(id));
  const types = byRow((id) => tokens.types[id] ?? TOKEN_TYPE.unused);
  if (padded > 0) {
    warn(
      'tokens-padded',
      `The embedding matrix has ${counted(rows, 'row')} and the tokenizer has ${counted(rows - padded, 'token')}. ` +
        `Unused tokens fill the other ${groupDigits(padded)}.`,
    );
  }

  const metadata: GgufMetadata = new Map([
    ['tokenizer.ggml.model', scalarValue('string', vocabulary.model)],
    ['tokenizer.ggml.pre', scalarValue('string', vocabulary.preTokenizer)],
    ['tokenizer.ggml.tokens', arrayValue('string', texts)],
    ['tokenizer.ggml.token_type', arrayValue('int32', types)],
  ]);
  if (vocabulary.merges) metadata.set('tokenizer.ggml.merges', arrayValue('string', vocabulary.merges));
  if (vocabulary.model === 'gpt2' || vocabulary.model === 'bert') return metadata;
  const scores = byRow((id) => tokens.scores[id] ?? PADDING_SCORE);
  return metadata.set('tokenizer.ggml.scores', arrayValue('float32', scores));
}

export function convertTokenizer({ folder, files, request }: TokenizerTask): GgufTokenizer {
  const warnings: Warning[] = [];
  const warn: Warn = (code, message) => void warnings.push({ code, message });

  const settings = readSettings(files);
  const jsonFile = files.get('tokenizer.json');
  const json = jsonFile && readTokenizerJson(jsonFile, request.rows, settings.specialTexts);
  const stated = { files, request, settings, json, warn };
  const vocabulary = readVocabulary(folder, stated);
  const { postProcessing, ...implied } = withClassDefaults(vocabulary, stated);
  const conversion = { ...stated, ...implied };
  if (vocabulary.model !== 'gpt2' && request.preTokenizer !== undefined) {
    const kind = vocabulary.model === 'bert' ? 'WordPiece' : 'SentencePiece';
    warn('unused-option', `--pre-tokenizer has no effect: ${vocabulary.file.name} is a ${kind} tokenizer.`);
  }
  const templates = chatTemplateMetadata(files, settings.config.chat_template);
  const { added, addedIds } = addTokens(vocabulary, templates, conversion);
  vocabulary.respell?.(vocabulary.tokens);
  const isEncoder = postProcessing !== undefined && joinsPairs(postProcessing);
  const { preTokenizer, ...naming } = settleStripping(vocabulary, added, isEncoder, conversion);
  const tokens = tokenMetadata({ ...vocabulary, preTokenizer }, request.rows, warn);
  const special = specialTokenMetadata({ ...conversion, vocabulary, addedIds, postProcessing });
  if (isEncoder && vocabulary.model === 'gpt2' && json?.normalizers.some(({ type }) => type === 'NFC')) {
    // llama.cpp does not apply it to BPE, but it returns with the way back.
    tokens.set('tokenizer.ggml.normalizer.nfc', scalarValue('bool', true));
  }
  const metadata = new Map([...tokens, ...(vocabulary.metadata ?? []), ...special, ...templates]);
  return { metadata, ...naming, warnings };
}
