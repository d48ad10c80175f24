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
  readonly merges: Iterable<string>;
  /** What llama.cpp takes where the GGUF does not say. */
  readonly addsBosByDefault: boolean;
  readonly defaultIds: Readonly<Partial<Record<Role, number>>>;
}

const BATCH_LENGTH = 4096;
/** How the model, and with it the file, ends. */
const CLOSING = '\n  }\n}';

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
    special_tokens: Object.fromEntries(used.map(({ id, text }) => [text, { id: text, ids: [id], tokens: [text] }])),
  };
}

/** The members of a long list, one to a line. Held as one text, they would take many times the file's size. */
function inBatches<Item>(items: Iterable<Item>, format: (item: Item) => string): Buffer[] {
  const batches: Buffer[] = [];
  let text = '';
  let comma = '';
  for (const item of items) {
    text += `${comma}\n      ${format(item)}`;
    comma = ',';
    if (text.length < BATCH_LENGTH) continue;
    batches.push(Buffer.from(text));
    text = '';
  }
  return [...batches, Buffer.from(text)];
}

export function tokenizerJsonBytes(tokens: Tokens, pipeline: Pipeline, special: SpecialTokens): Buffer {
  const model = {
    type: 'BPE',
    dropout: null,
    unk_token: (pipeline.byteFallback && special.named.get('unk')?.text) || null,
    continuing_subword_prefix: null,
    end_of_word_suffix: null,
    fuse_unk: pipeline.byteFallback,
    byte_fallback: pipeline.byteFallback,
    ignore_merges: pipeline.ignoreMerges,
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
  const opening = JSON.stringify(json, undefined, 2).slice(0, -CLOSING.length);
  return Buffer.concat([
    Buffer.from(`${opening},\n    "vocab": {`),
    // Added tokens are here too: the library renumbers any that its vocabulary lacks.
    ...inBatches(tokens.values(), ({ text, id }) => `${JSON.stringify(text)}: ${id}`),
    Buffer.from('\n    },\n    "merges": ['),
    ...inBatches(pipeline.merges, (merge) => JSON.stringify(merge)),
    Buffer.from(`\n    ]${CLOSING}\n`),
  ]);
}
