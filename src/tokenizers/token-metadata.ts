import { arrayValue, type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { WeightsmithError } from '../errors.js';
import { counted, groupDigits } from '../text/phrases.js';
import type { Warn } from './request.js';
import { quote } from './validate.js';
import { TOKEN_TYPE, type Vocabulary } from './vocabulary.js';

const PADDING_SCORE = -10000;

/** The text by which llama.cpp knows a token: it ends at a NUL, and UTF-8 cannot hold half a surrogate pair. */
function asLoaded(text: string): string {
  return text.replace(/\0.*/s, '').replace(/\p{Cs}/gu, '\ufffd');
}

/** llama.cpp aborts on two tokens of one text. It renames empty ones itself. */
function distinctTexts({ tokens, file }: Vocabulary): Set<string> {
  const seen = new Set<string>();
  for (const [id, text] of tokens.texts.entries()) {
    const loaded = asLoaded(text ?? '');
    if (loaded !== '' && seen.has(loaded)) {
      const first = tokens.texts.findIndex((other) => asLoaded(other ?? '') === loaded);
      throw new WeightsmithError(
        'bad-tokenizer',
        `The tokenizer of ${file.location} has the token ${quote(loaded)} twice, as ids ${first} and ${id}, and ` +
          'llama.cpp cannot load that. Rename the one that the model does not use, in every file that lists it.',
      );
    }
    seen.add(loaded);
  }
  return seen;
}

/** The token list with one token for each row of the embedding matrix, and what goes with it. */
export function tokenMetadata(vocabulary: Vocabulary, rows: number, warn: Warn): GgufMetadata {
  const { tokens } = vocabulary;
  const taken = distinctTexts(vocabulary);
  let padded = 0;
  function padding(id: number): string {
    padded++;
    let text = `[PAD${id}]`;
    while (taken.has(text)) text += '_';
    return text;
  }
  const byRow = <Value>(valueAt: (id: number) => Value): Value[] =>
    Array.from({ length: rows }, (_, id) => valueAt(id));
  const texts = byRow((id) => tokens.texts[id] ?? padding(id));
  const types = byRow((id) => tokens.types[id] ?? TOKEN_TYPE.unused);
  if (padded > 0) {
    warn(
      'tokens-padded',
      `The embedding matrix has ${counted(rows, 'row')} and the tokenizer has ${counted(rows - padded, 'token')}. ` +
        `Unused tokens fill the other ${groupDigits(padded)}.`,
    );
  }

  const metadata: GgufMetadata = new Map([
    ['tokenizer.ggml.model', scalarValue('string', vocabulary.model)],
    ['tokenizer.ggml.pre', scalarValue('string', vocabulary.preTokenizer)],
    ['tokenizer.ggml.tokens', arrayValue('string', texts)],
    ['tokenizer.ggml.token_type', arrayValue('int32', types)],
  ]);
  if (vocabulary.merges) return metadata.set('tokenizer.ggml.merges', arrayValue('string', vocabulary.merges));
  const scores = byRow((id) => tokens.scores[id] ?? PADDING_SCORE);
  return metadata.set('tokenizer.ggml.scores', arrayValue('float32', scores));
}
