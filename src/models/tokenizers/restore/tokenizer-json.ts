import { formatDocument } from '../../../text/json-document.js';
import type { Role } from '../special-tokens.js';
import type { SpecialTokens } from './roles.js';
import type { Token, Tokens } from './tokens.js';

/** What differs between the kinds of tokenizer. The steps are as tokenizer.json declares them. */
export interface Pipeline {
  readonly normalizer: object | null;
  readonly preTokenizer: object | null;
  readonly decoder: object;
  readonly byteFallback: boolean;
  readonly ignoreMerges: boolean;
  /** By rank, each "left right". */
  readonly merges: readonly string[];
  /** What llama.cpp takes where the GGUF does not say. */
  readonly addsBosByDefault: boolean;
  readonly defaultIds: Readonly<Partial<Record<Role, number>>>;
}

function postProcessor({ before, after }: SpecialTokens): object | null {
  const used = [before, after].filter((token) => token !== undefined);
  if (used.length === 0) return null;

  function wrapped(sequence: 'A' | 'B', typeId: number): object[] {
    const piece = (token: Token | undefined): object[] =>
      token ? [{ SpecialToken: { id: token.text, type_id: typeId } }] : [];
    return [...piece(before), { Sequence: { id: sequence, type_id: typeId } }, ...piece(after)];
  }

  return {
    type: 'TemplateProcessing',
    single: wrapped('A', 0),
    pair: [...wrapped('A', 0), ...wrapped('B', 1)],
    special_tokens: new Map(used.map(({ id, text }) => [text, { id: text, ids: [id], tokens: [text] }])),
  };
}

export function tokenizerJsonText(tokens: Tokens, pipeline: Pipeline, special: SpecialTokens): string {
  const model = {
    type: 'BPE',
    dropout: null,
    unk_token: (pipeline.byteFallback && special.named.get('unk')?.text) || null,
    continuing_subword_prefix: null,
    end_of_word_suffix: null,
    fuse_unk: pipeline.byteFallback,
    byte_fallback: pipeline.byteFallback,
    ignore_merges: pipeline.ignoreMerges,
    // Added tokens are here too: the library renumbers any that its vocabulary lacks.
    vocab: new Map([...tokens.values()].map(({ text, id }) => [text, id])),
    merges: pipeline.merges,
  };
  const json = {
    version: '1.0',
    truncation: null,
    padding: null,
    added_tokens: special.added,
    normalizer: pipeline.normalizer,
    pre_tokenizer: pipeline.preTokenizer,
    post_processor: postProcessor(special),
    decoder: pipeline.decoder,
    model,
  };
  return `${formatDocument(json, { indent: 2 })}\n`;
}
