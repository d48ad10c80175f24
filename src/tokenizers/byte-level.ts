// The vocabulary of a byte-level BPE tokenizer, from tokenizer.json or from vocab.json and merges.txt.
import { parseJsonObject } from '../text/json.js';
import type { TokenizerFile } from './files.js';
import { readText } from './files.js';
import { acceptOverride, identifyPreTokenizer, unknownPreTokenizer } from './pre-tokenizer.js';
import type { Settings } from './settings.js';
import type { TokenizerJson } from './tokenizer-json.js';
import type { TokenizerRequest, Warn } from './vocabulary.js';
import { type Bpe, forEachMerge, readVocab, TOKEN_TYPE, type Vocabulary, warnOfLostSteps } from './vocabulary.js';

const LEADING_SPACE = 'a leading space (add_prefix_space)';
const END_OF_TEXT = '<|endoftext|>';

/** Without a tokenizer.json, the steps are those that transformers builds into the class. */
const CLASSES = [
  { name: 'GPT2Tokenizer', modelTypes: ['gpt2'], preTokenizer: 'gpt-2', normalizers: [] },
  { name: 'Qwen2Tokenizer', modelTypes: ['qwen2', 'qwen3', 'qwen3_moe'], preTokenizer: 'qwen2', normalizers: ['NFC'] },
  {
    name: 'Qwen3_5Tokenizer',
    modelTypes: ['qwen3_5', 'qwen3_5_moe', 'qwen3_5_text'],
    preTokenizer: 'qwen35',
    normalizers: ['NFC'],
  },
];

function byteLevel(bpe: Bpe, file: TokenizerFile, preTokenizer: string): Vocabulary {
  const merges: string[] = [];
  forEachMerge(bpe, (left, right) => {
    // Byte-level text holds no plain space, so such a merge never applies, and GGUF could not spell it.
    if (!left.includes(' ') && !right.includes(' ')) merges.push(`${left} ${right}`);
  });
  const tokens = { texts: bpe.texts, types: bpe.texts.map(() => TOKEN_TYPE.normal), scores: [] };
  return { model: 'gpt2', preTokenizer, file, tokens, merges, spacePrefix: false };
}

export function byteLevelFromJson(json: TokenizerJson, request: TokenizerRequest, warn: Warn): Vocabulary {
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

export function byteLevelFromVocab(
  files: { readonly vocab: TokenizerFile; readonly merges: TokenizerFile },
  settings: Settings,
  request: TokenizerRequest,
  warn: Warn,
): Vocabulary {
  const { className } = settings;
  const known = CLASSES.find(({ name, modelTypes }) =>
    className === undefined ? modelTypes.some((type) => type === request.config.model_type) : name === className,
  );
  const override = request.preTokenizer;
  const preTokenizer = override === undefined ? known?.preTokenizer : acceptOverride(override, warn);
  if (preTokenizer === undefined) {
    const found = className === undefined ? 'no tokenizer_class is set' : `the class ${className} implies no known one`;
    throw unknownPreTokenizer(
      `${files.vocab.location} has no tokenizer.json to declare its pre-tokenizer, and ${found}`,
    );
  }
  const leadingSpace = settings.config.add_prefix_space ? [LEADING_SPACE] : [];
  warnOfLostSteps(files.vocab, [...(known?.normalizers ?? []), ...leadingSpace], warn);

  const ids = parseJsonObject(files.vocab.bytes, files.vocab.location);
  const vocab = readVocab(ids, files.vocab, request.rows, settings.specialTexts);
  const bpe = { ...vocab, merges: readMergeLines(files.merges), mergesFile: files.merges };
  const vocabulary = byteLevel(bpe, files.vocab, preTokenizer);
  // Each of the classes makes this token special without being told to.
  const id = vocab.ids[END_OF_TEXT];
  if (id === undefined) return vocabulary;
  return { ...vocabulary, impliedTokens: [{ id, text: END_OF_TEXT, special: true }], fallbackIds: { eos: id } };
}
