// Writes tokenizer.json and tokenizer_config.json from a GGUF's metadata.
import { type GgufMetadata, metadataNumber, metadataString } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { formatDocument } from '../../text/json-document.js';
import { ROLES, type Role, roleKey } from '../special-tokens.js';
import type { Warn } from '../vocabulary.js';
import { readStatedTokenizer, type StatedTokenizer, type Token } from './read.js';

const BATCH_LENGTH = 4096;
/** How the model, and with it the file, ends. */
const CLOSING = '\n  }\n}';

function postProcessor({ before, after }: StatedTokenizer): object | null {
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

function tokenizerJsonBytes(tokenizer: StatedTokenizer): Buffer {
  const model = {
    type: 'BPE',
    dropout: null,
    unk_token: (tokenizer.byteFallback && tokenizer.named.get('unk')?.text) || null,
    continuing_subword_prefix: null,
    end_of_word_suffix: null,
    fuse_unk: tokenizer.byteFallback,
    byte_fallback: tokenizer.byteFallback,
    ignore_merges: tokenizer.ignoreMerges,
  };
  const json = {
    version: '1.0',
    truncation: null,
    padding: null,
    added_tokens: tokenizer.added,
    normalizer: tokenizer.normalizer,
    pre_tokenizer: tokenizer.preTokenizer,
    post_processor: postProcessor(tokenizer),
    decoder: tokenizer.decoder,
    model,
  };
  const opening = JSON.stringify(json, undefined, 2).slice(0, -CLOSING.length);
  return Buffer.concat([
    Buffer.from(`${opening},\n    "vocab": {`),
    // Added tokens are here too: the library renumbers any that its vocabulary lacks.
    ...inBatches(tokenizer.tokens.values(), ({ text, id }) => `${JSON.stringify(text)}: ${id}`),
    Buffer.from('\n    },\n    "merges": ['),
    ...inBatches(tokenizer.merges, (merge) => JSON.stringify(merge)),
    Buffer.from(`\n    ]${CLOSING}\n`),
  ]);
}

const TEMPLATE_KEY = 'tokenizer.chat_template';

/** One template, or a list of them by name. */
function chatTemplates(metadata: GgufMetadata): unknown {
  const templates = [...metadata.keys()]
    .filter((key) => key === TEMPLATE_KEY || key.startsWith(`${TEMPLATE_KEY}.`))
    .map((key) => ({ name: key.slice(TEMPLATE_KEY.length + 1) || 'default', template: metadataString(metadata, key) }))
    .filter(({ template }) => template !== undefined);
  return templates.some(({ name }) => name !== 'default') ? templates : templates[0]?.template;
}

function tokenizerConfigText(metadata: GgufMetadata, { named, added, before, after }: StatedTokenizer): string {
  const roles = ['bos', 'eos', 'unk', 'pad', 'sep', 'mask'] as const;
  const template = chatTemplates(metadata);
  const config = {
    // The one class that runs the steps of tokenizer.json as they are.
    tokenizer_class: 'PreTrainedTokenizerFast',
    ...Object.fromEntries(roles.map((role) => [`${role}_token`, named.get(role)?.text ?? null])),
    add_bos_token: before !== undefined,
    ...(after && { add_eos_token: true }),
    clean_up_tokenization_spaces: false,
    model_input_names: ['input_ids', 'attention_mask'],
    added_tokens_decoder: new Map(added.map(({ id, ...entry }) => [String(id), entry])),
    ...(template !== undefined && { chat_template: template }),
  };
  return `${formatDocument(config, { indent: 2 })}\n`;
}

export interface FromGgufTask {
  readonly metadata: GgufMetadata;
  readonly rows: number;
}

export interface TokenizerFromGguf {
  /** By name. Empty, with a warning, where the tokenizer cannot be rebuilt. */
  readonly files: ReadonlyMap<string, Uint8Array>;
  readonly ids: ReadonlyMap<Role, number>;
  /** Where llama.cpp ends generation, although no key says so. */
  readonly knownStops: readonly number[];
  readonly warnings: readonly Warning[];
}

function rebuild({ metadata, rows }: FromGgufTask): TokenizerFromGguf {
  const warnings: Warning[] = [];
  const warn: Warn = (code, message) => void warnings.push({ code, message });
  const tokenizer = readStatedTokenizer(metadata, rows, warn);
  const files = new Map([
    ['tokenizer.json', tokenizerJsonBytes(tokenizer)],
    ['tokenizer_config.json', Buffer.from(tokenizerConfigText(metadata, tokenizer))],
  ]);
  const ids = new Map([...tokenizer.roles].map(([role, { id }]) => [role, id]));
  return { files, ids, knownStops: tokenizer.knownStops, warnings };
}

function statedIds({ metadata, rows }: FromGgufTask): Map<Role, number> {
  const ids = ROLES.map((role) => [role, metadataNumber(metadata, roleKey(role)) ?? -1] as const);
  return new Map(ids.filter(([, id]) => id >= 0 && id < rows));
}

/** The weights and the config are of use without a tokenizer, so one that cannot be rebuilt stops nothing. */
export function rebuildTokenizer(task: FromGgufTask): TokenizerFromGguf {
  try {
    return rebuild(task);
  } catch (error) {
    if (!(error instanceof WeightsmithError)) throw error;
    const message = `No tokenizer is written, because the GGUF ${error.message}. Copy in the original model's tokenizer files.`;
    return { files: new Map(), ids: statedIds(task), knownStops: [], warnings: [{ code: 'no-tokenizer', message }] };
  }
}
