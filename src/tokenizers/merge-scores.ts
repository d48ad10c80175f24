// llama.cpp's SentencePiece has no merges: it joins the neighbours that make the token with the highest score.
import { counted } from '../text/phrases.js';
import { type Bpe, forEachMerge } from './bpe.js';
import type { Warn } from './request.js';
import type { TokenizerJson } from './tokenizer-json.js';
import { TOKEN_TYPE, type TokenList } from './vocabulary.js';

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
