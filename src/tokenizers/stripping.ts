// GGUF cannot say which tokens swallow the space beside them. llama.cpp has Phi-3's choice built in, by model name.
import { WeightsmithError } from '../errors.js';
import { counted, listSome } from '../text/phrases.js';
import type { TokenizerRequest, Warn } from './request.js';
import type { AddedToken } from './settings.js';
import { quote } from './validate.js';
import type { Vocabulary } from './vocabulary.js';

const STRIPPING_NAME = /phi-?3/i;
/** Under such a name, llama.cpp strips the space after every added token but these. */
const EXEMPT = ['<unk>', '<s>', '<|endoftext|>'];
/** It looks these up, and fails to load the model without them. */
const REQUIRED = ['</s>', ...EXEMPT];

/** Whether llama.cpp strips the space after an added token, in a model of this name. */
export function stripsAfter(token: string, modelName: string): boolean {
  return STRIPPING_NAME.test(modelName) && !EXEMPT.includes(token);
}

/** A name that the user did not choose, changed if need be so that llama.cpp strips only where it is meant to. */
export function nameThatStrips(name: string, strips: boolean): string {
  if (STRIPPING_NAME.test(name) === strips) return name;
  if (!strips) return name.replace(/(phi)-?3/gi, '$1 3');
  return /phi 3/i.test(name) ? name.replace(/(phi) 3/i, '$1-3') : `${name} (Phi-3)`;
}

function willStrip({ tokens, file }: Vocabulary, added: readonly AddedToken[], request: TokenizerRequest): boolean {
  const { modelName, mayStrip } = request;
  const isWanted =
    modelName === undefined
      ? mayStrip && added.some(({ rstrip, content }) => rstrip && !EXEMPT.includes(content))
      : STRIPPING_NAME.test(modelName);
  if (!isWanted) return false;
  const lacking = REQUIRED.filter((text) => !tokens.texts.includes(text));
  if (lacking.length === 0) return true;
  if (modelName === undefined) return false;
  const found = `llama.cpp loads a model named ${quote(modelName)} only with Phi-3's tokens`;
  const remedy = 'Choose a --name without "phi-3" or "phi3".';
  throw new WeightsmithError(
    'usage',
    `${found}, but ${file.location} lacks ${listSome(lacking.map(quote))}. ${remedy}`,
  );
}

/** Says whether llama.cpp is to strip as for Phi-3, and warns of each token that it will then match in another way. */
export function settleStripping(
  vocabulary: Vocabulary,
  added: readonly AddedToken[],
  request: TokenizerRequest,
  warn: Warn,
): boolean {
  const strips = willStrip(vocabulary, added, request);
  const isStripped = ({ content }: AddedToken): boolean => strips && !EXEMPT.includes(content);
  const differing = added.filter(
    (token) => token.lstrip || token.single_word || Boolean(token.rstrip) !== isStripped(token),
  );
  if (differing.length > 0) {
    warn(
      'tokenizer-token-options',
      `GGUF cannot hold the lstrip, rstrip or single_word option of ${counted(differing.length, 'added token')} ` +
        `(${listSome(differing.map(({ content }) => quote(content)))}). Text next to them may get other token ids.`,
    );
  }
  return strips;
}
