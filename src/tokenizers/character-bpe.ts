// llama.cpp's `gemma4` kind of tokenizer: BPE by ranked merges, over characters with ▁ for a space, and byte fallback.

import { counted } from '../text/phrases.js';
import { addsSpacePrefix, lostEffects, typesByText, warnOfMissingBytes } from './sentencepiece.js';
import type { BpeJson, Conversion } from './tokenizer-json.js';
import {
  PRINTED_MARKERS,
  SPACE_MARK,
  spelledMerges,
  TOKEN_TYPE,
  type TokenList,
  UNRANKED_SCORE,
  type Vocabulary,
  warnOfLostSteps,
} from './vocabulary.js';

/** llama.cpp cuts the text before and after each run of line feeds. */
const SPANS_LINES = /[^\n]\n|\n[^\n]/;

/** The kind has no way to put a space before the text. */
export function isCharacterBpe(json: BpeJson): boolean {
  return json.kind === 'byte-fallback' && ![...json.normalizers, ...json.preTokenizers].some(addsSpacePrefix);
}

export function characterBpe(json: BpeJson, { warn }: Conversion): Vocabulary {
  const { bpe, file } = json;
  const lostSteps = [...json.normalizers, ...json.preTokenizers].flatMap(lostEffects);
  warnOfLostSteps(file, json.ignoreMerges ? [...lostSteps, 'ignore_merges'] : lostSteps, warn);

  const merges = spelledMerges(bpe);
  const spanning = merges.filter((merge) => SPANS_LINES.test(merge.replace(' ', '')));
  if (spanning.length > 0) {
    const found = `${file.name} has ${counted(spanning.length, 'merge')} of a line feed with other text`;
    warn('tokenizer-merges', `${found}, which llama.cpp never applies, so some text may get other token ids.`);
  }

  const tokens = { texts: bpe.texts, types: typesByText(bpe.texts), scores: bpe.texts.map(() => UNRANKED_SCORE) };
  warnOfMissingBytes(file, tokens, warn);
  return {
    model: 'gemma4',
    preTokenizer: 'gemma4',
    file,
    tokens,
    merges,
    spacePrefix: false,
    respell: settlePrintedTokens,
  };
}

/** Amends the types that the added tokens were given, so that llama.cpp prints each as it should. */
function settlePrintedTokens({ texts, types }: TokenList): void {
  for (const [id, text = ''] of texts.entries()) {
    if (PRINTED_MARKERS.includes(text)) types[id] = TOKEN_TYPE.userDefined;
    // A user-defined token is printed as it is, and the merges make these from spaces.
    else if (types[id] === TOKEN_TYPE.userDefined && text.includes(SPACE_MARK)) types[id] = TOKEN_TYPE.normal;
  }
}
