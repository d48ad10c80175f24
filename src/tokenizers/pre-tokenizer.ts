// The ways in which llama.cpp v0.9.0 splits text before byte-level BPE, and telling which one a tokenizer.json declares.
import { WeightsmithError } from '../errors.js';
import { wordsIn } from '../text/phrases.js';
import { quote } from './files.js';
import type { BpeJson, Step } from './tokenizer-json.js';
import type { Warn } from './vocabulary.js';

/** One of llama.cpp's pre-tokenizers, with the steps that a tokenizer.json declares for it. */
interface PreTokenizer {
  readonly name: string;
  /** Other names under which llama.cpp splits and merges alike. They are read, but never written. */
  readonly aliases?: readonly string[];
  readonly steps: readonly Step[];
  /** Whether llama.cpp takes a word that is a token whole, without merging. The name decides that; no key does. */
  readonly ignoreMerges?: true;
  /** Whether llama.cpp adds a BOS where no key says. */
  readonly addsBos?: true;
}

const TO_BYTES: Step = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: false };
const WORDS_TO_BYTES: Step = { ...TO_BYTES, use_regex: true };
const EACH_DIGIT: Step = { type: 'Digits', individual_digits: true };
const DIGIT_RUNS: Step = { type: 'Digits', individual_digits: false };
const split = (Regex: string): Step => ({ type: 'Split', pattern: { Regex }, behavior: 'Isolated', invert: false });
/** Keeping only the matches equals isolating them when, as here, the pattern matches every character. */
const keepMatches = (pattern: string): Step => ({ ...split(pattern), behavior: 'Removed', invert: true });

const GPT2_WORDS = String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`;
const DIGIT = String.raw`\p{N}`;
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
const notHan = (letters: string): string => letters.replace(/\]$/, String.raw`&&[^\p{Han}]]`);
const KIMI = anyOf(
  String.raw`[\p{Han}]+`,
  `${LEAD}${notHan(UPPER)}*${notHan(LOWER)}+${CONTRACTION}?`,
  `${LEAD}${notHan(UPPER)}+${notHan(LOWER)}*${CONTRACTION}?`,
  THREE_DIGITS,
  SYMBOLS,
  SPACES,
);
const DEEPSEEK_V3 = anyOf(
  '[!"#$%&\'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+',
  String.raw`[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+`,
  String.raw` ?[\p{P}\p{S}]+[\r\n]*`,
  SPACES,
);
const DEEPSEEK_CJK = '[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+';
/** Digits in threes from the right, and then the runs of each script that has no spaces. */
const AFMOE: readonly Step[] = [
  split(String.raw`\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}`),
  split(String.raw`\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)`),
  split(String.raw`\A\p{Nd}{3}|\G\p{Nd}{3}`),
  split(
    anyOf(
      '(?:[\u4e00-\u9fff\u3040-\u309f\u30a0-\u30ff\u3400-\u4dbf\uf900-\ufaff\uff65-\uff9f\u2f00-\u2fdf]+',
      '[\u0e00-\u0e7f]+|[\u0e80-\u0eff]+|[\u1780-\u17ff]+|[\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff]+',
      '[\uac00-\ud7af\u1100-\u11ff]+)',
    ),
  ),
  split(DEEPSEEK_V3),
  TO_BYTES,
];
/** The letters that have case, as DeepSeek LLM lists them. */
const CASED_LETTERS = [
  'A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376',
  '\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556',
  '\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15',
  '\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc',
  '\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107',
  '\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149',
  '\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f',
  '\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\u{10400}-\u{1044f}',
  '\u{104b0}-\u{104d3}\u{104d8}-\u{104fb}\u{10c80}-\u{10cb2}\u{10cc0}-\u{10cf2}\u{118a0}-\u{118df}\u{1e900}-\u{1e943}',
].join('');

/** GPT-2's rules, under names that also make llama.cpp strip the space before `<mask>`, as RoBERTa does. */
export const MASK_STRIPPING_PRE_TOKENIZERS = ['jina-v2-es', 'jina-v2-de', 'jina-v2-code'] as const;

/** Of two with the same steps and merging, the first is written, and older builds of llama.cpp know it too. */
const PRE_TOKENIZERS: readonly PreTokenizer[] = [
  {
    name: 'gpt-2',
    aliases: [
      ...wordsIn('phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion granite-docling modern-bert'),
      ...wordsIn('roberta-bpe jina-v1-en jina-es jina-de'),
      ...MASK_STRIPPING_PRE_TOKENIZERS,
    ],
    steps: [WORDS_TO_BYTES],
  },
  {
    name: 'smollm',
    aliases: wordsIn('starcoder refact command-r codeshell exaone minerva-7b mellum2'),
    steps: [EACH_DIGIT, WORDS_TO_BYTES],
  },
  {
    name: 'llama-bpe',
    aliases: wordsIn('llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2'),
    steps: [split(LLAMA3), TO_BYTES],
    ignoreMerges: true,
    addsBos: true,
  },
  { name: 'llama-bpe', steps: [keepMatches(LLAMA3), TO_BYTES], ignoreMerges: true, addsBos: true },
  { name: 'glm4', aliases: ['glm5'], steps: [split(LLAMA3), TO_BYTES], ignoreMerges: true },
  { name: 'smaug-bpe', aliases: ['chatglm-bpe'], steps: [split(LLAMA3), TO_BYTES] },
  { name: 'dbrx', steps: [keepMatches(LLAMA3), TO_BYTES] },
  {
    name: 'qwen2',
    aliases: wordsIn('deepseek-r1-qwen kormo f2llmv2 megrez stablelm2 hunyuan solar-open grok-2'),
    steps: [split(QWEN2), TO_BYTES],
  },
  { name: 'qwen35', steps: [split(QWEN35), TO_BYTES] },
  { name: 'tekken', aliases: ['pixtral'], steps: [split(TEKKEN), TO_BYTES], ignoreMerges: true, addsBos: true },
  { name: 'gpt-4o', aliases: wordsIn('llama4 kanana2 minimax-m2 talkie'), steps: [split(GPT4O), TO_BYTES] },
  { name: 'gpt-4o', steps: [keepMatches(GPT4O), TO_BYTES] },
  {
    name: 'tiny_aya',
    aliases: ['cohere2moe'],
    steps: [split(String.raw`\d{1,3}(?=(?:\d{3})*\b)`), split(GPT4O), TO_BYTES],
  },
  { name: 'kimi-k2', steps: [split(KIMI), TO_BYTES] },
  {
    name: 'laguna',
    steps: [{ ...split(String.raw`(?:\r?\n)+(?!\r?\n)`), behavior: 'MergedWithNext' }, split(QWEN2), TO_BYTES],
  },
  { name: 'afmoe', steps: [DIGIT_RUNS, ...AFMOE] },
  { name: 'afmoe', steps: AFMOE },
  { name: 'seed-coder', steps: [split(SEED_CODER), TO_BYTES] },
  {
    name: 'deepseek-v3',
    aliases: wordsIn('hunyuan-dense joyai-llm hy_v4'),
    steps: [split(THREE_DIGITS), split('[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+'), split(DEEPSEEK_V3), TO_BYTES],
  },
  {
    name: 'deepseek-coder',
    steps: [
      split(String.raw`[\r\n]`),
      split(String.raw`\s?\p{L}+`),
      split(String.raw`\s?\p{P}+`),
      split(DEEPSEEK_CJK),
      EACH_DIGIT,
      TO_BYTES,
    ],
  },
  {
    name: 'deepseek-llm',
    steps: [
      split(String.raw`[\r\n]`),
      split(String.raw`\s?[${CASED_LETTERS}]+`),
      split('\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+'),
      split(String.raw`\s+$`),
      split(DEEPSEEK_CJK),
      EACH_DIGIT,
      TO_BYTES,
    ],
  },
  {
    name: 'falcon',
    steps: [{ type: 'Punctuation', behavior: 'Contiguous' }, WORDS_TO_BYTES, DIGIT_RUNS, split('[0-9][0-9][0-9]')],
  },
];

/** Every name that v0.9.0 loads. */
export const KNOWN_NAMES: readonly string[] = wordsIn(`
  a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell cohere2moe command-r dbrx deepseek-coder
  deepseek-llm deepseek-r1-qwen deepseek-v3 default domyn-small exaone exaone-moe exaone4 f2llmv2 falcon falcon-h1
  falcon3 flint gemma4 gigachat glm4 glm5 gpt-2 gpt-4o gpt3-finnish granite-docling granite-embed-multi-311m
  granite-embed-multi-97m grok-2 hunyuan hunyuan-dense hy_v4 jais jais-2 jina-de jina-es jina-v1-en jina-v2-code
  jina-v2-de jina-v2-es jina-v5-nano joyai-llm k2-horizon kanana2 kimi-k2 kormo laguna lfm2 llada-moe llama-bpe
  llama-v3 llama3 llama4 megrez mellum mellum2 midm-2.0 minerva-7b minicpm5 minimax-m2 mmbert modern-bert mpt
  nemotron-3.5-embed olmo phi-2 pixtral poro-chat qwen2 qwen35 refact roberta-bpe sarvam-moe seed-coder smaug-bpe
  smollm solar-open soprano spark2_5 stablelm2 starcoder superbpe talkie tekken tekken-num3 tiny_aya trillion ufakzeka
  viking whitespace youtu
`);

export function preTokenizerNamed(name: string | undefined): PreTokenizer | undefined {
  return PRE_TOKENIZERS.find((each) => each.name === name || each.aliases?.some((alias) => alias === name));
}

const splitText = (pattern: string, behavior = 'Isolated'): string => `Split(${behavior}, /${pattern}/)`;

/** A step as text, the same for the different ways of declaring one behaviour. */
function describeStep(step: Step): string[] {
  switch (step.type) {
    case 'ByteLevel':
      return step.use_regex === false ? [step.type] : [splitText(GPT2_WORDS), step.type];
    case 'Digits':
      return [step.individual_digits ? splitText(DIGIT) : 'Digits'];
    case 'Punctuation':
      return [`Punctuation(${step.behavior ?? 'Isolated'})`];
    case 'Split': {
      if (step.pattern?.Regex === undefined) return [`Split(${step.behavior}, ${quote(step.pattern?.String ?? '')})`];
      const unescaped = step.pattern.Regex.replace(/\\u([0-9a-f]{4})/gi, (_, hex) =>
        String.fromCharCode(Number(`0x${hex}`)),
      );
      const pattern = unescaped.replaceAll('\r', '\\r').replaceAll('\n', '\\n');
      return [splitText(pattern, step.invert ? `${step.behavior}, inverted` : step.behavior)];
    }
    default:
      return [step.type];
  }
}

const describeSteps = (steps: readonly Step[]): string => steps.flatMap(describeStep).join(', then ');

export function unknownPreTokenizer(finding: string): WeightsmithError {
  const examples = [...new Set(PRE_TOKENIZERS.map((known) => known.name))].join(', ');
  return new WeightsmithError(
    'unknown-pre-tokenizer',
    `${finding}. A wrong guess would give wrong token ids. ` +
      `If llama.cpp has one that splits text the same way, pass --pre-tokenizer NAME (${examples}, and others).`,
  );
}

/** llama.cpp's name for the steps that the file declares. */
export function identifyPreTokenizer(json: BpeJson, warn: Warn): string {
  const declared = describeSteps(json.preTokenizers);
  const candidates = PRE_TOKENIZERS.filter((known) => describeSteps(known.steps) === declared);
  const exact = candidates.find((known) => (known.ignoreMerges ?? false) === json.ignoreMerges);
  if (exact) return exact.name;
  const [nearest] = candidates;
  if (!nearest) {
    throw unknownPreTokenizer(`${json.file.location} declares an unknown pre-tokenizer: ${declared || 'none'}`);
  }
  warn(
    'tokenizer-merges',
    `${json.file.name} has ignore_merges ${json.ignoreMerges}, and llama.cpp's ${nearest.name} has the opposite. ` +
      'A word that is a token, but that the merges do not build, gets other ids.',
  );
  return nearest.name;
}

export function acceptOverride(name: string, warn: Warn): string {
  if (!KNOWN_NAMES.includes(name)) {
    const message = `llama.cpp v0.9.0 has no pre-tokenizer named ${quote(name)}. Only a build that has one will load the file.`;
    warn('unknown-pre-tokenizer', message);
  }
  return name;
}
