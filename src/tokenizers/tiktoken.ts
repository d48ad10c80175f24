// Reads tiktoken.model, which has a line for each token: its bytes in base64, and its rank. It lists no merges.
import { isJsonObject } from '../text/json.js';
import { counted, listSome } from '../text/phrases.js';
import { damaged, quote, readText, type TokenizerFile } from './files.js';
import { acceptOverride, unknownPreTokenizer } from './pre-tokenizer.js';
import type { Conversion } from './tokenizer-json.js';
import { BYTE_CHARACTERS, beyondMatrix, TOKEN_TYPE, type Vocabulary } from './vocabulary.js';

/** The pattern that splits text stands in the tokenizer's Python, so it is known by the module that `auto_map` names. */
const MODULES = [{ module: /tokenization_(kimi|moonshot)\./, preTokenizer: 'kimi-k2', reservedTokens: 256 }];

const LINE = /^([A-Za-z0-9+/]+={0,2})\s+(\d+)$/;

/** Far above any real token. Merging takes time by the square of the length. */
const MAX_TOKEN_BYTES = 4096;

/** The rank of each token, by its text in byte-level BPE's alphabet. */
function readRanks(file: TokenizerFile, rows: number): Map<string, number> {
  const ranks = new Map<string, number>();
  const taken = new Set<number>();
  for (const [at, line] of readText(file).split('\n').entries()) {
    if (line.trim() === '') continue;
    const [, base64, digits] = LINE.exec(line.trim()) ?? [];
    if (base64 === undefined) throw damaged(file, `has no token in base64 and rank on line ${at + 1}`);
    const text = Array.from(Buffer.from(base64, 'base64'), (byte) => BYTE_CHARACTERS[byte]).join('');
    const rank = Number(digits);
    if (text.length > MAX_TOKEN_BYTES)
      throw damaged(file, `has a token of over ${MAX_TOKEN_BYTES} bytes on line ${at + 1}`);
    if (ranks.has(text) || taken.has(rank)) throw damaged(file, `repeats a token or a rank on line ${at + 1}`);
    if (rank >= rows) throw beyondMatrix(file, text, rank, rows);
    ranks.set(text, rank);
    taken.add(rank);
  }
  for (let rank = 0; rank < ranks.size; rank++) {
    if (!taken.has(rank)) throw damaged(file, `has no token of rank ${rank}`);
  }
  const absent = BYTE_CHARACTERS.findIndex((character) => !ranks.has(character));
  if (absent >= 0) throw damaged(file, `has no token for the byte ${absent}`);
  return ranks;
}

/** What BPE makes of a token when it may only use the tokens of lower rank. Two pieces are the token's merge. */
function piecesBefore(text: string, limit: number, ranks: ReadonlyMap<string, number>): string[] {
  const pieces = [...text];
  for (;;) {
    let best = { at: -1, rank: limit };
    for (let at = 0; at + 1 < pieces.length; at++) {
      const rank = ranks.get(`${pieces[at]}${pieces[at + 1]}`) ?? limit;
      if (rank < best.rank) best = { at, rank };
    }
    if (best.at < 0) return pieces;
    pieces.splice(best.at, 2, `${pieces[best.at]}${pieces[best.at + 1]}`);
  }
}

function derivedMerges(texts: readonly string[], ranks: ReadonlyMap<string, number>) {
  const merges: string[] = [];
  const unmerged: string[] = [];
  for (const [rank, text] of texts.entries()) {
    const pieces = piecesBefore(text, rank, ranks);
    if (pieces.length === 2) merges.push(pieces.join(' '));
    if (pieces.length > 2) unmerged.push(text);
  }
  return { merges, unmerged };
}

export function tiktokenVocabulary(file: TokenizerFile, { request, settings, warn }: Conversion): Vocabulary {
  const autoMap = settings.config.auto_map;
  const code = String(isJsonObject(autoMap) ? autoMap.AutoTokenizer : autoMap);
  const known = MODULES.find(({ module }) => module.test(code));
  const override = request.preTokenizer;
  const preTokenizer = override === undefined ? known?.preTokenizer : acceptOverride(override, warn);
  if (preTokenizer === undefined) {
    const found = 'does not say how text is split, and the auto_map of tokenizer_config.json names no known tokenizer';
    throw unknownPreTokenizer(`${file.location} ${found}`);
  }

  const ranks = readRanks(file, request.rows);
  const texts = new Array<string>(ranks.size);
  for (const [text, rank] of ranks) texts[rank] = text;
  const { merges, unmerged } = derivedMerges(texts, ranks);
  if (merges.length === 0)
    throw damaged(file, 'gives no merges, and llama.cpp cannot run a BPE tokenizer without them');
  if (unmerged.length > 0) {
    const found = `${counted(unmerged.length, 'token')} of ${file.name} (${listSome(unmerged.map(quote))})`;
    warn('tokenizer-merges', `No two earlier tokens merge into ${found}, so such a word may get other ids.`);
  }

  // The ids after the ranks are special tokens, of which tokenizer_config.json names only some.
  const reserved = Math.min(known?.reservedTokens ?? 0, request.rows - texts.length);
  const impliedTokens = Array.from({ length: reserved }, (_, at) => {
    const id = texts.length + at;
    return { id, text: `<|reserved_token_${id}|>`, special: true };
  });
  const tokens = { texts, types: texts.map(() => TOKEN_TYPE.normal), scores: [] };
  return { model: 'gpt2', preTokenizer, file, tokens, merges, spacePrefix: false, impliedTokens };
}
