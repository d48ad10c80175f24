// The steps and merges of the three kinds of tokenizer that tokenizer.json holds as BPE.
import { type GgufMetadata, metadataString } from '../../containers/gguf/values.js';
import { counted, listSome } from '../../text/phrases.js';
import { quote } from '../files.js';
import { preTokenizerNamed } from '../pre-tokenizer.js';
import { PRINTED_MARKERS, SPACE_MARK, TOKEN_TYPE, type Warn } from '../vocabulary.js';
import { beyondRepair, isAdded, type Pipeline, PREFIX, readFlag, readList, type Token, type Tokens } from './tokens.js';

/** The tokenizers library refuses a whole file for one merge whose tokens it lacks. */
function usableMerges(metadata: GgufMetadata, tokens: Tokens, warn: Warn): string[] {
  const merges = readList<string>(metadata, 'merges', 'string');
  if (!merges) throw beyondRepair('has no merges');
  const usable: string[] = [];
  const others: string[] = [];
  for (const merge of merges) {
    const pair = merge.split(' ');
    const isUsable = pair.length === 2 && [...pair, pair.join('')].every((text) => tokens.has(text));
    (isUsable ? usable : others).push(merge);
  }
  if (others.length > 0) {
    const found = `${counted(others.length, 'merge')} (${listSome(others.map(quote))})`;
    warn('tokenizer-merges', `Left out ${found} whose parts or results are not tokens.`);
  }
  return usable;
}

/** With these pre-tokenizers llama.cpp adds a separator between two texts where no key says. */
const SEPARATING_NAMES = ['roberta-bpe', 'jina-v1-en', 'jina-v2-code'];

export function byteLevelPipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const name = metadataString(metadata, `${PREFIX}pre`);
  const known = preTokenizerNamed(name);
  if (!known) {
    const found = name === undefined ? 'names no pre-tokenizer' : `names the unknown pre-tokenizer ${quote(name)}`;
    throw beyondRepair(`${found} (\`weightsmith meta\` can set ${PREFIX}pre)`);
  }
  const { steps, ignoreMerges = false, addsBos = false } = known;
  return {
    normalizer: readFlag(metadata, 'normalizer.nfc', false) ? { type: 'NFC' } : null,
    preTokenizer: steps.length === 1 ? (steps[0] ?? null) : { type: 'Sequence', pretokenizers: steps },
    decoder: { type: 'ByteLevel', add_prefix_space: true, trim_offsets: true, use_regex: true },
    model: { type: 'BPE', byteFallback: false, ignoreMerges, merges: usableMerges(metadata, tokens, warn) },
    addsBosByDefault: addsBos,
    addsSepByDefault: SEPARATING_NAMES.includes(name ?? ''),
    defaultIds: {},
  };
}

interface Merge {
  readonly made: Token;
  readonly cut: number;
}

/** SentencePiece joins the neighbours that make the token with the highest score. As BPE, every split is a merge. */
function splitsOf(tokens: Tokens): Merge[] {
  const lengths = new Set([...tokens.keys()].map((text) => text.length));
  const merges: Merge[] = [];
  for (const made of tokens.values()) {
    const { text } = made;
    // By the time of merging, text holds no plain space.
    if (isAdded(made) || text.includes(' ')) continue;
    for (let cut = 1; cut < text.length; cut++) {
      if (lengths.has(cut) && tokens.has(text.slice(0, cut)) && tokens.has(text.slice(cut))) merges.push({ made, cut });
    }
  }
  return merges;
}

/** Of equal scores the leftmost pair wins, so a token grows to the right. Ranking longer pairs first does the same. */
function byScore(a: Merge, b: Merge): number {
  return b.made.score - a.made.score || b.cut - a.cut || b.made.text.length - a.made.text.length;
}

function* spelled(merges: readonly Merge[]): Iterable<string> {
  for (const { made, cut } of merges) yield `${made.text.slice(0, cut)} ${made.text.slice(cut)}`;
}

function mergesOf(tokens: Tokens, warn: Warn): Iterable<string> {
  const merges = splitsOf(tokens);
  const learned = merges.filter(({ made }) => made.type === TOKEN_TYPE.normal);
  const isUnranked =
    new Set(learned.map(({ made }) => made.score)).size === 1 && learned[0]?.made !== learned.at(-1)?.made;
  if (isUnranked) {
    const found = "All the GGUF's tokens have one score, so merges are ranked by token id.";
    warn('tokenizer-merges', `${found} Some text may get other ids than in llama.cpp.`);
  } else merges.sort(byScore);
  return spelled(merges);
}

/** For the kinds that merge characters, and fall back to bytes. */
function markedSpaceSteps(hasPrefix: boolean, merges: Iterable<string>): Omit<Pipeline, 'defaultIds'> {
  const markSpaces = { type: 'Replace', pattern: { String: ' ' }, content: SPACE_MARK };
  const decoders = [
    { type: 'Replace', pattern: { String: SPACE_MARK }, content: ' ' },
    { type: 'ByteFallback' },
    { type: 'Fuse' },
    ...(hasPrefix ? [{ type: 'Strip', content: ' ', start: 1, stop: 0 }] : []),
  ];
  return {
    normalizer: hasPrefix
      ? { type: 'Sequence', normalizers: [{ type: 'Prepend', prepend: SPACE_MARK }, markSpaces] }
      : markSpaces,
    preTokenizer: null,
    decoder: { type: 'Sequence', decoders },
    model: { type: 'BPE', byteFallback: true, ignoreMerges: false, merges },
    addsBosByDefault: true,
  };
}

export function sentencePiecePipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const steps = markedSpaceSteps(readFlag(metadata, 'add_space_prefix', true), mergesOf(tokens, warn));
  return { ...steps, defaultIds: { unk: 0, bos: 1, eos: 2 } };
}

export function characterPipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const merges = usableMerges(metadata, tokens, warn);
  return { ...markedSpaceSteps(false, merges), defaultIds: {}, forcesBos: true, printedMarkers: PRINTED_MARKERS };
}
