// What llama.cpp b9222 knows about splitting text before byte-level BPE.

/** One of llama.cpp's pre-tokenizers, with the steps that a tokenizer.json declares for it. */
export interface PreTokenizer {
  readonly name: string;
  /** In the form that `describeStep` gives. */
  readonly steps: readonly string[];
  /** Whether llama.cpp takes a word that is a token whole, without merging. The name decides that; no key does. */
  readonly ignoreMerges?: true;
}

export const TO_BYTES = 'ByteLevel';
export const split = (pattern: string, behavior = 'Isolated'): string => `Split(${behavior}, /${pattern}/)`;
/** Keeping only the matches equals isolating them when, as here, the pattern matches every character. */
const keepMatches = (pattern: string): string => split(pattern, 'Removed, inverted');

export const GPT2_WORDS = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
export const DIGIT = String.raw`\p{N}`;
const THREE_DIGITS = String.raw`\p{N}{1,3}`;
const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const WORD = String.raw`${LEAD}\p{L}+`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const CASED_WORDS = [`${LEAD}${UPPER}*${LOWER}+`, `${LEAD}${UPPER}+${LOWER}*`];
const SYMBOLS = String.raw` ?[^\s\p{L}\p{N}]+[\r\n]*`;
const SYMBOLS_AND_SLASHES = String.raw` ?[^\s\p{L}\p{N}]+[\r\n/]*`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;

const anyOf = (...patterns: string[]): string => patterns.join('|');

const LLAMA3 = anyOf(CONTRACTION, WORD, THREE_DIGITS, SYMBOLS, SPACES);
const QWEN2 = anyOf(CONTRACTION, WORD, DIGIT, SYMBOLS, SPACES);
const QWEN35 = anyOf(
  CONTRACTION,
  String.raw`${LEAD}[\p{L}\p{M}]+`,
  DIGIT,
  String.raw` ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*`,
  SPACES,
);
const TEKKEN = anyOf(...CASED_WORDS, DIGIT, SYMBOLS_AND_SLASHES, SPACES);
const GPT4O = anyOf(...CASED_WORDS.map((word) => `${word}${CONTRACTION}?`), THREE_DIGITS, SYMBOLS_AND_SLASHES, SPACES);
const SEED_CODER = anyOf(CONTRACTION, WORD, String.raw`\p{N}{1}`, String.raw` ?[^\s\p{L}\p{N}\r\n]+`, SPACES);
const DEEPSEEK_V3 = anyOf(
  '[!"#$%&\'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+',
  String.raw`[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+`,
  String.raw` ?[\p{P}\p{S}]+[\r\n]*`,
  SPACES,
);

export const PRE_TOKENIZERS: readonly PreTokenizer[] = [
  { name: 'gpt-2', steps: [split(GPT2_WORDS), TO_BYTES] },
  { name: 'smollm', steps: [split(DIGIT), split(GPT2_WORDS), TO_BYTES] },
  { name: 'llama-bpe', steps: [split(LLAMA3), TO_BYTES], ignoreMerges: true },
  { name: 'llama-bpe', steps: [keepMatches(LLAMA3), TO_BYTES], ignoreMerges: true },
  { name: 'smaug-bpe', steps: [split(LLAMA3), TO_BYTES] },
  { name: 'dbrx', steps: [keepMatches(LLAMA3), TO_BYTES] },
  { name: 'qwen2', steps: [split(QWEN2), TO_BYTES] },
  { name: 'qwen35', steps: [split(QWEN35), TO_BYTES] },
  { name: 'tekken', steps: [split(TEKKEN), TO_BYTES], ignoreMerges: true },
  { name: 'gpt-4o', steps: [split(GPT4O), TO_BYTES] },
  { name: 'gpt-4o', steps: [keepMatches(GPT4O), TO_BYTES] },
  { name: 'seed-coder', steps: [split(SEED_CODER), TO_BYTES] },
  {
    name: 'deepseek-v3',
    steps: [split(THREE_DIGITS), split('[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+'), split(DEEPSEEK_V3), TO_BYTES],
  },
  {
    name: 'deepseek-coder',
    steps: [
      split(String.raw`[\r\n]`),
      split(String.raw`\s?\p{L}+`),
      split(String.raw`\s?\p{P}+`),
      split('[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+'),
      split(DIGIT),
      TO_BYTES,
    ],
  },
  {
    name: 'falcon',
    steps: ['Punctuation(Contiguous)', split(GPT2_WORDS), TO_BYTES, 'Digits', split('[0-9][0-9][0-9]')],
  },
];

/** Every name that b9222 loads. */
export const KNOWN_NAMES: readonly string[] = `
  a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx deepseek-coder
  deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1 falcon3 gemma4
  gigachat glm4 gpt-2 gpt-4o gpt3-finnish granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es
  jina-v1-en jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 llada-moe llama-bpe
  llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 modern-bert mpt olmo phi-2 pixtral poro-chat
  qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe
  tekken tiny_aya trillion viking youtu
`
  .trim()
  .split(/\s+/);
