// Puts a tokenizer's added tokens into its vocabulary.

import { type GgufMetadata, metadataString } from '../containers/gguf/values.js';
import { listSome } from '../text/phrases.js';
import { quote } from './files.js';
import type { AddedToken } from './settings.js';
import type { Conversion } from './tokenizer-json.js';
import { beyondMatrix, SPACE_MARK, TOKEN_TYPE, UNRANKED_SCORE, type Vocabulary } from './vocabulary.js';

/** Markers that models forget to flag as special. llama.cpp's converter makes them control tokens too. */
const LOOKS_SPECIAL = /^(<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\])$/s;

export const listTokens = (tokens: readonly AddedToken[]): string =>
  listSome(tokens.map((token) => quote(token.content)));

/** Every file's added tokens, by rising id. */
function gather(vocabulary: Vocabulary, { json, settings, warn }: Conversion): AddedToken[] {
  const byId = new Map<number, AddedToken>();
  for (const { id, text, special } of vocabulary.impliedTokens ?? []) {
    byId.set(id, { id, content: text, special, file: vocabulary.file });
  }
  for (const token of json?.addedTokens ?? []) byId.set(token.id, { ...token, file: vocabulary.file });
  const overruled = new Map<number, AddedToken>();
  for (const token of settings.addedTokens) {
    const earlier = byId.get(token.id);
    const inJson = json && (earlier?.content ?? json.texts[token.id]);
    if (inJson !== undefined && inJson !== token.content) overruled.set(token.id, token);
    else byId.set(token.id, { ...earlier, ...token });
  }
  if (overruled.size > 0) {
    const tokens = [...overruled.values()];
    const files = listSome([...new Set(tokens.map((token) => token.file.name))]);
    const message = `${vocabulary.file.name} has other tokens at the ids that ${files} gives ${listTokens(tokens)}, and wins.`;
    warn('tokenizer-conflict', message);
  }
  return [...byId.values()].sort((a, b) => a.id - b.id);
}

function place(vocabulary: Vocabulary, id: number, content: string, special: boolean): void {
  const { texts, types, scores } = vocabulary.tokens;
  const isControl = special || LOOKS_SPECIAL.test(content);
  // llama.cpp matches and prints user-defined tokens as they are, so theirs must be real spaces.
  const needsSpaces = !isControl && vocabulary.model === 'llama';
  texts[id] = needsSpaces ? content.replaceAll(SPACE_MARK, ' ') : content;
  types[id] = isControl ? TOKEN_TYPE.control : TOKEN_TYPE.userDefined;
  // Unigram scores unknown text by the lowest score of all, which an added token must not become.
  scores[id] = vocabulary.model === 't5' ? (scores[id] ?? 0) : UNRANKED_SCORE;
}

function isMarkerPiece({ tokens }: Vocabulary, id: number, text: string): boolean {
  const type = tokens.types[id];
  return tokens.texts[id] === text && (type === TOKEN_TYPE.control || type === TOKEN_TYPE.unknown);
}

/** Whether transformers runs without a row for this token: it is special, and neither a text nor a chat is given it. */
function canBeSpared({ content, special }: AddedToken, templates: GgufMetadata, conversion: Conversion): boolean {
  const { json, settings } = conversion;
  const { before = [], after = [] } = json?.postProcessing ?? {};
  const needed = [...before, ...after, settings.namedTokens.get('bos_token'), settings.namedTokens.get('eos_token')];
  const isInChat = [...templates.keys()].some((key) => metadataString(templates, key)?.includes(content));
  return (special || settings.specialTexts.has(content)) && !needed.includes(content) && !isInChat;
}

/** Puts the added tokens into the vocabulary's list, and gives them, with the id of each by its text in the files. */
export function addTokens(
  vocabulary: Vocabulary,
  templates: GgufMetadata,
  conversion: Conversion,
): { added: AddedToken[]; addedIds: Map<string, number> } {
  const { request, settings, warn } = conversion;
  const { texts } = vocabulary.tokens;
  const ids = new Map<string, number>();
  const leftOut = new Set<string>();
  const moved: AddedToken[] = [];
  const listedIds = new Set(settings.addedTokens.map((token) => token.id));
  const tokens = gather(vocabulary, conversion);
  for (const token of tokens) {
    if (token.id >= request.rows) {
      if (!request.unusedTokens?.includes(token.content) && !canBeSpared(token, templates, conversion))
        throw beyondMatrix(token.file, token.content, token.id, request.rows);
      leftOut.add(token.content);
      continue;
    }
    // transformers numbers new tokens in order, whatever ids they claim.
    const id = Math.min(token.id, texts.length);
    if (id !== token.id) moved.push(token);
    ids.set(token.content, id);
    // Like llama.cpp's converter, keep the type and score of a piece that only tokenizer.json repeats.
    if (!listedIds.has(id) && isMarkerPiece(vocabulary, id, token.content)) continue;
    place(vocabulary, id, token.content, token.special ?? settings.specialTexts.has(token.content));
  }

  // A token that the settings call special is added too, at the end if the vocabulary lacks it.
  for (const text of settings.specialTexts) {
    if (ids.has(text) || leftOut.has(text)) continue;
    const found = texts.indexOf(text);
    const id = found === -1 ? texts.length : found;
    if (id >= request.rows) leftOut.add(text);
    else {
      ids.set(text, id);
      if (!isMarkerPiece(vocabulary, id, text)) place(vocabulary, id, text, true);
    }
  }

  if (moved.length > 0) {
    warn('tokenizer-conflict', `The ids of ${listTokens(moved)} leave a gap. It is closed, as transformers closes it.`);
  }
  if (leftOut.size > 0) {
    const message = `The embedding matrix has no row for ${listSome([...leftOut].map(quote))}: left out of the tokens.`;
    warn('token-dropped', message);
  }
  return { added: tokens.filter(({ content }) => !leftOut.has(content)), addedIds: ids };
}
