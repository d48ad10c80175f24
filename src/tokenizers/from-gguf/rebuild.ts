// Writes tokenizer.json and tokenizer_config.json from a GGUF's metadata.
import { type GgufMetadata, metadataNumber, metadataString } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { formatDocument } from '../../text/json-document.js';
import { ROLES, type Role, roleKey } from '../special-tokens.js';
import type { Warn } from '../vocabulary.js';
import { CONTINUATION } from '../wordpiece.js';
import { readStatedTokenizer, type StatedTokenizer } from './read.js';
import { beyondRepair, type Token } from './tokens.js';

const BATCH_LENGTH = 4096;
/** How the model, and with it the file, ends. */
const CLOSING = '\n  }\n}';

/** Whether the second of two texts has a token type of its own, as in BERT. RoBERTa's doubled separator stands for that. */
function hasSecondType(metadata: GgufMetadata, { model, between }: StatedTokenizer): boolean {
  const types = metadataNumber(metadata, 'tokenizer.ggml.token_type_count') ?? (model.type === 'WordPiece' ? 2 : 1);
  return between?.length === 1 && types > 1;
}

function postProcessor({ before, after, between }: StatedTokenizer, isTyped: boolean): object | null {
  const used = [before, after, ...(between ?? [])].filter((token) => token !== undefined);
  if (used.length === 0) return null;

  function wrapped(sequence: 'A' | 'B', typeId: number, first?: Token, ...last: (Token | undefined)[]): object[] {
    const piece = (token: Token | undefined): object[] =>
      token ? [{ SpecialToken: { id: token.text, type_id: typeId } }] : [];
    return [...piece(first), { Sequence: { id: sequence, type_id: typeId } }, ...last.flatMap(piece)];
  }

  const single = wrapped('A', 0, before, after);
  const pair = between
    ? [...wrapped('A', 0, before, ...between), ...wrapped('B', Number(isTyped), undefined, after)]
    : [...single, ...wrapped('B', 1, before, after)];
  return {
    type: 'TemplateProcessing',
    single,
    pair,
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

function modelSettings({ model, named, roles }: StatedTokenizer): object {
  if (model.type === 'BPE') {
    return {
      type: model.type,
      dropout: null,
      unk_token: (model.byteFallback && named.get('unk')?.text) || null,
      continuing_subword_prefix: null,
      end_of_word_suffix: null,
      fuse_unk: model.byteFallback,
      byte_fallback: model.byteFallback,
      ignore_merges: model.ignoreMerges,
    };
  }
  const unknown = roles.get('unk');
  if (!unknown) throw beyondRepair(`names no token for unknown text (\`weightsmith meta\` can set ${roleKey('unk')})`);
  if (model.type === 'Unigram') return { type: model.type, unk_id: unknown.id, byte_fallback: false };
  return {
    type: model.type,
    unk_token: unknown.text,
    continuing_subword_prefix: CONTINUATION,
    max_input_chars_per_word: 100,
  };
}

/** The model's long members. Added tokens are here too: the library renumbers any that its vocabulary lacks. */
function modelLists({ model, tokens }: StatedTokenizer): Buffer[] {
  const member = (name: string, [open, close]: string, items: Buffer[]): Buffer[] => [
    Buffer.from(`,\n    "${name}": ${open}`),
    ...items,
    Buffer.from(`\n    ${close}`),
  ];
  if (model.type === 'Unigram') {
    return member(
      'vocab',
      '[]',
      inBatches(tokens.values(), ({ text, score }) => JSON.stringify([text, score])),
    );
  }
  const vocab = member(
    'vocab',
    '{}',
    inBatches(tokens.values(), ({ text, id }) => `${JSON.stringify(text)}: ${id}`),
  );
  if (model.type !== 'BPE') return vocab;
  return [
    ...vocab,
    ...member(
      'merges',
      '[]',
      inBatches(model.merges, (merge) => JSON.stringify(merge)),
    ),
  ];
}

function tokenizerJsonBytes(metadata: GgufMetadata, tokenizer: StatedTokenizer): Buffer {
  const json = {
    version: '1.0',
    truncation: null,
    padding: null,
    added_tokens: tokenizer.added,
    normalizer: tokenizer.normalizer,
    pre_tokenizer: tokenizer.preTokenizer,
    post_processor: postProcessor(tokenizer, hasSecondType(metadata, tokenizer)),
    decoder: tokenizer.decoder,
    model: modelSettings(tokenizer),
  };
  const opening = JSON.stringify(json, undefined, 2).slice(0, -CLOSING.length);
  return Buffer.concat([Buffer.from(opening), ...modelLists(tokenizer), Buffer.from(`${CLOSING}\n`)]);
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

/** An encoder's callers cut a text to the length that the tokenizer states. */
function encoderSettings(metadata: GgufMetadata, { before, between }: StatedTokenizer): object {
  if (!before || !between) return {};
  const context = metadataNumber(metadata, `${metadataString(metadata, 'general.architecture')}.context_length`);
  return { cls_token: before.text, ...(context !== undefined && { model_max_length: context }) };
}

function tokenizerConfigText(metadata: GgufMetadata, tokenizer: StatedTokenizer): string {
  const { named, added, before, after } = tokenizer;
  const typeIds = hasSecondType(metadata, tokenizer) ? ['token_type_ids'] : [];
  const roles = ['bos', 'eos', 'unk', 'pad', 'sep', 'mask'] as const;
  const template = chatTemplates(metadata);
  const config = {
    // The one class that runs the steps of tokenizer.json as they are.
    tokenizer_class: 'PreTrainedTokenizerFast',
    ...Object.fromEntries(roles.map((role) => [`${role}_token`, named.get(role)?.text ?? null])),
    ...encoderSettings(metadata, tokenizer),
    add_bos_token: before !== undefined,
    ...(after && { add_eos_token: true }),
    clean_up_tokenization_spaces: false,
    model_input_names: ['input_ids', ...typeIds, 'attention_mask'],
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
    ['tokenizer.json', tokenizerJsonBytes(metadata, tokenizer)],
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
