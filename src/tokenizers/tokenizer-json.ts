// Reads and checks a tokenizer.json: its steps, its post-processor and its model.
import { z } from 'zod';
import { isJsonObject, type JsonObject } from '../text/json.js';
import { damaged, readJson, stripIndentation, type TokenizerFile, unsupportedKind } from './files.js';
import { type Settings, type TokenEntry, tokenEntrySchema } from './settings.js';
import {
  type Bpe,
  type Piece,
  type PostProcessing,
  readVocab,
  TOKEN_TYPE,
  type TokenizerRequest,
  type Warn,
} from './vocabulary.js';

/** A normalizer, a pre-tokenizer or a decoder. */
const stepSchema = z.object({
  type: z.string(),
  pattern: z.object({ Regex: z.string().optional(), String: z.string().optional() }).optional(),
  behavior: z.string().optional(),
  invert: z.boolean().optional(),
  content: z.string().optional(),
  prepend: z.string().optional(),
  replacement: z.string().optional(),
  prepend_scheme: z.string().optional(),
  split: z.boolean().optional(),
  add_prefix_space: z.boolean().optional(),
  trim_offsets: z.boolean().optional(),
  use_regex: z.boolean().optional(),
  individual_digits: z.boolean().optional(),
  lowercase: z.boolean().optional(),
  strip_accents: z.boolean().nullish(),
  handle_chinese_chars: z.boolean().optional(),
  precompiled_charsmap: z.string().nullish(),
  get normalizers() {
    return z.array(stepSchema).optional();
  },
  get pretokenizers() {
    return z.array(stepSchema).optional();
  },
  get decoders() {
    return z.array(stepSchema).optional();
  },
});

export type Step = z.infer<typeof stepSchema>;

/** The steps in the order they run, with every Sequence opened. */
function flatten(step: Step | null | undefined): Step[] {
  if (!step) return [];
  if (step.type !== 'Sequence') return [step];
  return (step.normalizers ?? step.pretokenizers ?? step.decoders ?? []).flatMap(flatten);
}

const templateSchema = z.array(z.object({ SpecialToken: z.object({ id: z.string() }).optional() }));
const tokenAndIdSchema = z.tuple([z.string(), z.number()]);

export const postProcessorSchema = z.object({
  type: z.string(),
  single: templateSchema.optional(),
  pair: templateSchema.optional(),
  special_tokens: z.record(z.string(), z.object({ tokens: z.array(z.string()) })).optional(),
  cls: tokenAndIdSchema.optional(),
  sep: tokenAndIdSchema.optional(),
  get processors() {
    return z.array(postProcessorSchema).optional();
  },
});

type PostProcessor = z.infer<typeof postProcessorSchema>;

const NOTHING: PostProcessing = { before: [], after: [], between: [] };

/** A template's groups of special tokens: one before each text, and one after the last. */
function specialGroups(processor: PostProcessor, template: 'single' | 'pair'): string[][] {
  const groups: string[][] = [[]];
  for (const { SpecialToken: special } of processor[template] ?? []) {
    if (special) groups.at(-1)?.push(...(processor.special_tokens?.[special.id]?.tokens ?? [special.id]));
    else groups.push([]);
  }
  return groups;
}

function wrap(inner: PostProcessing, outer: PostProcessing): PostProcessing {
  return {
    before: [...outer.before, ...inner.before],
    after: [...inner.after, ...outer.after],
    between: [...inner.between, ...outer.between],
  };
}

export function readPostProcessing(processor: PostProcessor | null | undefined): PostProcessing {
  if (!processor) return NOTHING;
  if (processor.processors) return processor.processors.map(readPostProcessing).reduce(wrap, NOTHING);
  if (processor.cls && processor.sep) {
    const [separator] = processor.sep;
    const between = processor.type === 'RobertaProcessing' ? [separator, separator] : [separator];
    return { before: [processor.cls[0]], after: [separator], between };
  }
  const [before = [], after = []] = specialGroups(processor, 'single');
  const [, between = []] = specialGroups(processor, 'pair');
  return { before, after, between };
}

interface AnyJson {
  readonly file: TokenizerFile;
  /** The model's tokens by id. */
  readonly texts: (string | undefined)[];
  readonly normalizers: readonly Step[];
  readonly preTokenizers: readonly Step[];
  readonly postProcessing: PostProcessing;
  readonly addedTokens: readonly (TokenEntry & { readonly id: number })[];
}

export interface BpeJson extends AnyJson {
  readonly kind: 'byte-level' | 'byte-fallback';
  readonly bpe: Bpe;
  readonly ignoreMerges: boolean;
}

export interface WordPieceJson extends AnyJson {
  readonly kind: 'wordpiece';
  /** The mark of a piece that does not start a word. */
  readonly continuation: string;
  readonly unknownToken: string;
}

export interface UnigramJson extends AnyJson {
  readonly kind: 'unigram';
  readonly pieces: readonly Piece[];
}

type TokenizerJson = BpeJson | WordPieceJson | UnigramJson;

/** What each step of a conversion to GGUF works from. */
export interface Conversion {
  readonly files: ReadonlyMap<string, TokenizerFile>;
  readonly request: TokenizerRequest;
  readonly settings: Settings;
  /** Undefined where the tokenizer has no tokenizer.json. */
  readonly json: TokenizerJson | undefined;
  readonly warn: Warn;
}

const modelSchema = z.object({
  type: z.string().optional(),
  vocab: z.custom<JsonObject | unknown[]>((value) => typeof value === 'object' && value !== null, 'expected tokens'),
  merges: z.custom<unknown[]>(Array.isArray, 'expected a list').nullish(),
  unk_token: z.string().nullish(),
  unk_id: z.int().nullish(),
  byte_fallback: z.boolean().nullish(),
  ignore_merges: z.boolean().nullish(),
  continuing_subword_prefix: z.string().nullish(),
  end_of_word_suffix: z.string().nullish(),
});

const schema = z.object({
  model: modelSchema,
  added_tokens: z.array(tokenEntrySchema.extend({ id: z.int().nonnegative() })).nullish(),
  normalizer: stepSchema.nullish(),
  pre_tokenizer: stepSchema.nullish(),
  decoder: stepSchema.nullish(),
  post_processor: postProcessorSchema.nullish(),
});

type Model = z.infer<typeof modelSchema>;

/** Files from early versions of the tokenizers library do not state the type. */
function modelType(model: Model): string {
  if (model.type !== undefined) return model.type;
  if (Array.isArray(model.vocab)) return 'Unigram';
  return model.continuing_subword_prefix && !model.merges ? 'WordPiece' : 'BPE';
}

function readPieces(file: TokenizerFile, { vocab, unk_id, byte_fallback }: Model): Piece[] {
  // llama.cpp's Unigram would make an unknown token of each line feed, for one.
  if (byte_fallback) throw unsupportedKind(file, 'Unigram with byte fallback');
  if (!Array.isArray(vocab)) throw damaged(file, 'has a model.vocab that is not a list of tokens and scores');
  return vocab.map((entry, id) => {
    const [text, score]: unknown[] = Array.isArray(entry) ? entry : [];
    if (typeof text !== 'string' || typeof score !== 'number') {
      throw damaged(file, `has no token and score at place ${id} of model.vocab`);
    }
    return { text, score, type: id === unk_id ? TOKEN_TYPE.unknown : TOKEN_TYPE.normal };
  });
}

/** Given the settings' special tokens, it lets those and its own lie beyond the matrix. */
export function readTokenizerJson(file: TokenizerFile, rows: number, special?: ReadonlySet<string>): TokenizerJson {
  const json = readJson({ ...file, bytes: stripIndentation(file.bytes) }, schema);
  const { model } = json;
  const steps = {
    file,
    normalizers: flatten(json.normalizer),
    preTokenizers: flatten(json.pre_tokenizer),
    postProcessing: readPostProcessing(json.post_processor),
    addedTokens: json.added_tokens ?? [],
  };
  const type = modelType(model);
  if (type === 'Unigram') {
    const pieces = readPieces(file, model);
    return { ...steps, kind: 'unigram', pieces, texts: pieces.map(({ text }) => text) };
  }
  if (type !== 'BPE' && type !== 'WordPiece') throw unsupportedKind(file, type);
  if (!isJsonObject(model.vocab)) throw damaged(file, 'has a model.vocab that does not map tokens to ids');
  const ownSpecial = steps.addedTokens.flatMap(({ special, content }) => (special ? [content] : []));
  const allSpecial = special && new Set([...special, ...ownSpecial]);
  if (type === 'WordPiece') {
    const { texts } = readVocab(model.vocab, file, rows, allSpecial);
    const continuation = model.continuing_subword_prefix ?? '##';
    return { ...steps, kind: 'wordpiece', texts, continuation, unknownToken: model.unk_token ?? '[UNK]' };
  }

  if (model.continuing_subword_prefix || model.end_of_word_suffix) throw unsupportedKind(file, 'BPE with word marks');
  const isByteLevel = [...steps.preTokenizers, ...flatten(json.decoder)].some((step) => step.type === 'ByteLevel');
  if (!isByteLevel && !model.byte_fallback) throw unsupportedKind(file, 'BPE on characters without byte fallback');
  const bpe = { ...readVocab(model.vocab, file, rows, allSpecial), merges: model.merges ?? [], mergesFile: file };
  const kind = isByteLevel ? 'byte-level' : 'byte-fallback';
  return { ...steps, kind, bpe, texts: bpe.texts, ignoreMerges: model.ignore_merges ?? false };
}
