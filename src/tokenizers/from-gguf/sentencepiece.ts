// SentencePiece joins the neighbours that make the token with the highest score. As BPE, every split of a token is a merge.
import type { GgufMetadata } from '../../containers/gguf/values.js';
import type { Warn } from '../request.js';
import { SPACE_MARK, TOKEN_TYPE } from '../vocabulary.js';
import type { Pipeline } from './tokenizer-json.js';
import { isAdded, readFlag, type Token, type Tokens } from './tokens.js';

interface Merge {
  readonly made: Token;
  readonly cut: number;
}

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
    warn(
      'tokenizer-merges',
      "All the GGUF's tokens have one score, so merges are ranked by token id. Some text may get other ids than in llama.cpp.",
    );
  } else merges.sort(byScore);
  return spelled(merges);
}

export function sentencePiecePipeline(metadata: GgufMetadata, tokens: Tokens, warn: Warn): Pipeline {
  const hasPrefix = readFlag(metadata, 'add_space_prefix', true);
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
    byteFallback: true,
    ignoreMerges: false,
    merges: mergesOf(tokens, warn),
    addsBosByDefault: true,
    defaultIds: { unk: 0, bos: 1, eos: 2 },
  };
}
