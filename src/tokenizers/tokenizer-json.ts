// Reads and checks a tokenizer.json: its steps, its post-processor and its BPE model.
import { z } from 'zod';
import { isJsonObject, type JsonObject } from '../text/json.js';
import { damaged, readJson, stripIndentation, type TokenizerFile, unsupportedKind } from './files.js';
import { type Settings, type TokenEntry, tokenEntrySchema } from './settings.js';
import { type Bpe, readVocab, type TokenizerRequest, type Warn } from './vocabulary.js';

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

/** The special tokens that transformers puts around a text, and between two texts. */
interface PostProcessing {
  readonly before: readonly string[];
  readonly after: readonly string[];
  readonly between: readonly string[];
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

export interface TokenizerJson {
  readonly file: TokenizerFile;
  readonly kind: 'byte-level' | 'byte-fallback';
  readonly bpe: Bpe;
  readonly ignoreMerges: boolean;
  readonly normalizers: readonly Step[];
  readonly preTokenizers: readonly Step[];
  readonly postProcessing: PostProcessing;
  readonly addedTokens: readonly (TokenEntry & { readonly id: number })[];
}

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

/** Files from early versions of the tokenizers library do not state the type. */
function modelType(model: z.infer<typeof modelSchema>): string {
  if (model.type !== undefined) return model.type;
  if (Array.isArray(model.vocab)) return 'Unigram';
  return model.continuing_subword_prefix && !model.merges ? 'WordPiece' : 'BPE';
}

/** Given the settings' special tokens, it lets those and its own lie beyond the matrix. */
export function readTokenizerJson(file: TokenizerFile, rows: number, special?: ReadonlySet<string>): TokenizerJson {
  const json = readJson({ ...file, bytes: stripIndentation(file.bytes) }, schema);
  const { model } = json;
  if (modelType(model) !== 'BPE') throw unsupportedKind(file, modelType(model));
  if (model.continuing_subword_prefix || model.end_of_word_suffix) throw unsupportedKind(file, 'BPE with word marks');
  if (!isJsonObject(model.vocab)) throw damaged(file, 'has a model.vocab that does not map tokens to ids');

  const preTokenizers = flatten(json.pre_tokenizer);
  const isByteLevel = [...preTokenizers, ...flatten(json.decoder)].some((step) => step.type === 'ByteLevel');
  if (!isByteLevel && !model.byte_fallback) throw unsupportedKind(file, 'BPE on characters without byte fallback');
  const addedTokens = json.added_tokens ?? [];
  const ownSpecial = addedTokens.flatMap(({ special, content }) => (special ? [content] : []));
  const allSpecial = special && new Set([...special, ...ownSpecial]);
  return {
    file,
    kind: isByteLevel ? 'byte-level' : 'byte-fallback',
    bpe: { ...readVocab(model.vocab, file, rows, allSpecial), merges: model.merges ?? [], mergesFile: file },
    ignoreMerges: model.ignore_merges ?? false,
    normalizers: flatten(json.normalizer),
    preTokenizers,
    postProcessing: readPostProcessing(json.post_processor),
    addedTokens,
  };
}
