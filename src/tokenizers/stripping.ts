// Which added tokens swallow the space beside them. GGUF cannot say, and llama.cpp has a few models' choices built in,
// which it selects by the name of the model or of the pre-tokenizer.

import { WeightsmithError } from '../errors.js';
import { counted, listSome } from '../text/phrases.js';
import { listTokens } from './added-tokens.js';
import { quote } from './files.js';
import { MASK_STRIPPING_PRE_TOKENIZERS } from './pre-tokenizer.js';
import type { AddedToken } from './settings.js';
import type { Conversion } from './tokenizer-json.js';
import type { GgufTokenizer, TokenizerRequest, Vocabulary } from './vocabulary.js';

const STRIPPING_NAME = /phi-?3/i;
/** Under such a name, llama.cpp strips the space after every added token but these. */
const EXEMPT = ['<unk>', '<s>', '<|endoftext|>'];
/** It looks these up, and fails to load the model without them. */
const REQUIRED = ['</s>', ...EXEMPT];

/** Whether llama.cpp strips the space after an added token, in a model of this name. */
export function stripsAfter(token: string, modelName: string): boolean {
  return STRIPPING_NAME.test(modelName) && !EXEMPT.includes(token);
}

/** Under a name with this in it, in any case, llama.cpp strips the space before `[MASK]`. */
const MASK_STRIPPING_LABEL = 'Modern-BERT';

/** Whether llama.cpp strips the space before an added token, in a GGUF with these names. */
export function stripsBefore(token: string, modelName: string, preTokenizer: string): boolean {
  if (MASK_STRIPPING_PRE_TOKENIZERS.some((name) => name === preTokenizer)) return token === '<mask>';
  return token === '[MASK]' && modelName.toLowerCase().includes(MASK_STRIPPING_LABEL.toLowerCase());
}

/** A name that the user did not choose, changed if need be so that llama.cpp strips only where it is meant to. */
export function nameThatStrips(name: string, { strips, stripsMask }: GgufTokenizer): string {
  if (stripsMask) {
    const hyphenated = name.replace(/(modern)[ _]?(bert)/i, '$1-$2');
    return stripsBefore('[MASK]', hyphenated, '') ? hyphenated : `${name} (${MASK_STRIPPING_LABEL})`;
  }
  if (STRIPPING_NAME.test(name) === strips) return name;
  if (!strips) return name.replace(/(phi)-?3/gi, '$1 3');
  return /phi 3/i.test(name) ? name.replace(/(phi) 3/i, '$1-3') : `${name} (Phi-3)`;
}

function willStrip({ tokens, file }: Vocabulary, added: readonly AddedToken[], request: TokenizerRequest): boolean {
  const { modelName, strippingLabel } = request;
  const isWanted =
    modelName === undefined
      ? strippingLabel !== undefined && added.some(({ rstrip, content }) => rstrip && !EXEMPT.includes(content))
      : STRIPPING_NAME.test(modelName);
  if (!isWanted) return false;
  const lacking = REQUIRED.filter((text) => !tokens.texts.includes(text));
  if (lacking.length === 0) return true;
  if (modelName === undefined) return false;
  const found = `llama.cpp loads a model named ${quote(modelName)} only with Phi-3's tokens`;
  const remedy = 'Choose a --name without "phi-3" or "phi3".';
  const message = `${found}, but ${file.location} lacks ${listSome(lacking.map(quote))}. ${remedy}`;
  throw new WeightsmithError('usage', message);
}

interface Stripping extends Pick<GgufTokenizer, 'strips' | 'stripsMask'> {
  readonly preTokenizer: string;
}

/** Chooses the names that make llama.cpp strip as transformers does, and warns of each token for which none does. */
export function settleStripping(
  vocabulary: Vocabulary,
  added: readonly AddedToken[],
  isEncoder: boolean,
  { request, warn }: Conversion,
): Stripping {
  const strips = willStrip(vocabulary, added, request);
  const wantsStripping = (mask: string): boolean =>
    isEncoder && !strips && !vocabulary.dropsSpaces && added.some(({ content, lstrip }) => lstrip && content === mask);
  const canRename = vocabulary.preTokenizer === 'gpt-2' && request.preTokenizer === undefined;
  const preTokenizer =
    canRename && wantsStripping('<mask>') ? MASK_STRIPPING_PRE_TOKENIZERS[0] : vocabulary.preTokenizer;
  const stripsMask = request.modelName === undefined && wantsStripping('[MASK]');
  const modelName = request.modelName ?? (stripsMask ? MASK_STRIPPING_LABEL : '');

  const stripsOtherwise = ({ content, lstrip, rstrip }: AddedToken): boolean =>
    Boolean(lstrip) !== stripsBefore(content, modelName, preTokenizer) ||
    Boolean(rstrip) !== (strips && !EXEMPT.includes(content));
  const differing = added.filter((token) => token.single_word || (!vocabulary.dropsSpaces && stripsOtherwise(token)));
  if (differing.length > 0) {
    warn(
      'tokenizer-token-options',
      `GGUF cannot hold the lstrip, rstrip or single_word option of ${counted(differing.length, 'added token')} ` +
        `(${listTokens(differing)}). Text next to them may get other token ids.`,
    );
  }
  return { strips, stripsMask, preTokenizer };
}
