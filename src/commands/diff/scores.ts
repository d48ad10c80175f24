// SentencePiece scores only rank merges. tokenizer.json keeps that order and not the numbers, so the order is compared.
import { type GgufMetadata, plainValue } from '../../containers/gguf/values.js';
import { TOKEN_TYPE } from '../../tokenizers/vocabulary.js';

export const SCORES = 'tokenizer.ggml.scores';

function listOf(metadata: GgufMetadata, key: string): readonly unknown[] {
  const value = metadata.get(key);
  const plain = value && plainValue(value);
  return Array.isArray(plain) ? plain : [];
}

/** A token that B ranks above one that A ranks above it. */
export function firstOutOfOrder(a: GgufMetadata, b: GgufMetadata): { id: number; a: number; b: number } | undefined {
  const [scoresA, scoresB] = [listOf(a, SCORES), listOf(b, SCORES)];
  const types = listOf(a, 'tokenizer.ggml.token_type');
  const merged = listOf(a, 'tokenizer.ggml.tokens').flatMap((text, id) => {
    const isMerged = types[id] === TOKEN_TYPE.normal && [...String(text)].length > 1 && id < scoresB.length;
    return isMerged ? [{ id, a: Number(scoresA[id]), b: Number(scoresB[id]) }] : [];
  });
  // A token that no merge makes is given the lowest score.
  const lowest = (side: 'a' | 'b'): number => merged.reduce((least, token) => Math.min(least, token[side]), Infinity);
  const [lowestA, lowestB] = [lowest('a'), lowest('b')];
  const ranked = merged
    .filter((token) => token.a > lowestA && token.b > lowestB)
    .sort((x, y) => y.a - x.a || y.b - x.b);
  return ranked.find((token, place) => token.b > (ranked[place - 1]?.b ?? Infinity));
}
