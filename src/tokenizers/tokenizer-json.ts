import { z } from 'zod';
import { WeightsmithError } from '../errors.js';
import { isJsonObject, type JsonObject } from '../text/json.js';
import { type Bpe, readVocab } from './bpe.js';
import type { TokenizerFile } from './files.js';
import { stripIndentation } from './indentation.js';
import { type PostProcessing, postProcessorSchema, readPostProcessing } from './post-processor.js';
import { type TokenEntry, tokenEntrySchema } from './settings.js';
import { flatten, type Step, stepSchema } from './steps.js';
import { damaged, readJson } from './validate.js';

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

export function unsupportedKind(file: TokenizerFile, kind: string): WeightsmithError {
  return new WeightsmithError(
    'unsupported',
    `${file.location} holds a tokenizer of the kind ${kind}; only byte-level BPE and SentencePiece BPE convert to ` +
      "GGUF. Check that it is this model's tokenizer; if so, use llama.cpp's convert_hf_to_gguf.py.",
  );
}

/** Files from early versions of the tokenizers library do not state the type. */
function modelType(model: z.infer<typeof modelSchema>): string {
  if (model.type !== undefined) return model.type;
  if (Array.isArray(model.vocab)) return 'Unigram';
  return model.continuing_subword_prefix && !model.merges ? 'WordPiece' : 'BPE';
}

/** Given the settings' special tokens, it lets those and its own lie beyond the matrix. */
export function readTokenizerJson(
  file: TokenizerFile,
  rows: number,
  specialTexts?: ReadonlySet<string>,
): TokenizerJson {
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
  const special = specialTexts && new Set([...specialTexts, ...ownSpecial]);
  return {
    file,
    kind: isByteLevel ? 'byte-level' : 'byte-fallback',
    bpe: { ...readVocab(model.vocab, file, rows, special), merges: model.merges ?? [], mergesFile: file },
    ignoreMerges: model.ignore_merges ?? false,
    normalizers: flatten(json.normalizer),
    preTokenizers,
    postProcessing: readPostProcessing(json.post_processor),
    addedTokens,
  };
}
