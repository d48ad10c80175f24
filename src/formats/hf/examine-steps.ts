// What a folder's tokenizer does besides merging, in one spelling, as writers have several for the same steps.
import { createHash } from 'node:crypto';
import { metadataString } from '../../containers/gguf/values.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { wordsIn } from '../../text/phrases.js';
import { readText, stripIndentation, type TokenizerFiles } from '../../tokenizers/files.js';
import { chatTemplateMetadata, readSettings, type Settings as TokenizerSettings } from '../../tokenizers/settings.js';
import { postProcessorSchema, readPostProcessing } from '../../tokenizers/tokenizer-json.js';
import { SPACE_MARK } from '../../tokenizers/vocabulary.js';
import { type FlatSettings, flatSettings, isSame, type TokenizerSteps } from '../shared/examine.js';

const TOKEN_FLAGS = ['special', 'lstrip', 'rstrip', 'single_word'];
/** Keys of tokenizer_config.json that are compared in another form, or that only shape a batch or name a file. */
const NOT_STEPS =
  /^_|^(?!add_).*_(token|tokens|file|class|side|path)$|^(added_tokens_decoder|chat_template|add_prefix_space|backend|is_local|local_files_only|from_slow|model_input_names|model_max_length|max_length|stride|truncation_strategy|pad_\w+|clean_up_tokenization_spaces)$/;
const SWITCHES = ['do_lower_case', 'split_special_tokens'];

const objectsIn = (value: unknown): JsonObject[] => [value].flat().filter(isJsonObject);
const isMetaspace = ({ type }: JsonObject): boolean => type === 'Metaspace';

function digest(value: unknown): string {
  const bytes = value instanceof Uint8Array ? value : JSON.stringify(value);
  return `SHA-256 ${createHash('sha256').update(bytes).digest('hex').slice(0, 16)}`;
}

function stepsOf(declared: unknown): JsonObject[] {
  return objectsIn(declared).flatMap((step) =>
    step.type === 'Sequence' ? stepsOf(step.normalizers ?? step.pretokenizers ?? step.decoders) : [step],
  );
}

/** SentencePiece's marking of spaces, which is either these steps or Metaspace. Once marked, none is left to split at. */
function marksSpaces({ type, prepend, pattern, content }: JsonObject): boolean {
  if (type === 'Prepend') return prepend === SPACE_MARK;
  return type === 'Replace' && isSame(pattern, { String: ' ' }) && content === SPACE_MARK;
}

function splittingSteps(preTokenizers: readonly JsonObject[], areSpacesMarked: boolean): JsonObject[] {
  return preTokenizers.flatMap((step) => {
    if (isMetaspace(step)) return step.split === false ? [] : [{ type: 'Metaspace', replacement: step.replacement }];
    if (areSpacesMarked && isSame(step.pattern, { String: ' ' })) return [];
    if (step.type !== 'ByteLevel') return [step];
    // These two only move offsets.
    const { trim_offsets, add_prefix_space, ...splitting } = step;
    return [{ use_regex: true, ...splitting }];
  });
}

function addsSpace(step: JsonObject): boolean {
  if (isMetaspace(step)) return step.prepend_scheme !== 'never' && step.add_prefix_space !== false;
  return step.type === 'ByteLevel' ? step.add_prefix_space === true : step.type === 'Prepend' && marksSpaces(step);
}

/** Without a tokenizer.json, the vocabulary's own file is all that can be compared. */
function vocabularyDigests(files: TokenizerFiles): Record<string, string> {
  const tiktoken = files.get('tiktoken.model');
  const lines = files.get('vocab.txt');
  const unigram = files.get('sentencepiece.bpe.model') ?? files.get('spiece.model');
  return {
    'tokenizer.model': digest(files.get('tokenizer.model')?.bytes ?? ''),
    ...(lines && { [lines.name]: digest(readText(lines).trimEnd()) }),
    ...(unigram && { [unigram.name]: digest(unigram.bytes) }),
    ...(tiktoken && { [tiktoken.name]: digest(wordsIn(readText(tiktoken)).join(' ')) }),
  };
}

/** The tokenizers library reads tokenizer.json's flags, and transformers lets tokenizer_config.json overrule them. */
function tokenFlags(added: readonly JsonObject[], { config }: TokenizerSettings, normalizes: boolean): FlatSettings {
  const overrules = new Map(
    objectsIn(Object.values(config.added_tokens_decoder ?? {})).map((each) => [each.content, each]),
  );
  const flags: FlatSettings = new Map();
  for (const token of [...overrules.values(), ...added]) {
    for (const flag of normalizes ? [...TOKEN_FLAGS, 'normalized'] : TOKEN_FLAGS) {
      const values = new Set([token[flag], overrules.get(token.content)?.[flag] ?? token[flag]].map(Boolean));
      flags.set(`added_tokens[${token.content}].${flag}`, values.size === 1 ? [...values][0] : [...values]);
    }
  }
  return flags;
}

function modelSettings(model: JsonObject, added: readonly JsonObject[]): JsonObject {
  const { vocab = {}, merges: _, unk_token, fuse_unk, ...options } = model;
  const addedTexts = new Set(added.map(({ content }) => content));
  const entries = isJsonObject(vocab) ? Object.entries(vocab).filter(([text]) => !addedTexts.has(text)) : undefined;
  // With byte fallback no text is unknown.
  const unknown = options.byte_fallback ? {} : { unk_token, fuse_unk };
  const set = Object.entries({ ...options, ...unknown }).filter(([key, value]) => value && key !== 'type');
  return { ...Object.fromEntries(set), vocab: digest(entries?.sort(([, x], [, y]) => Number(x) - Number(y)) ?? vocab) };
}

export function tokenizerSteps(files: TokenizerFiles): TokenizerSteps {
  const settings = readSettings(files);
  const { config, namedTokens } = settings;
  const file = files.get('tokenizer.json');
  const json = file ? parseJsonObject(stripIndentation(file.bytes), file.location) : {};
  const [normalizers, preTokenizers] = [stepsOf(json.normalizer), stepsOf(json.pre_tokenizer)];
  const [model = {}] = objectsIn(json.model);
  const added = objectsIn(json.added_tokens);
  const hasPrefix = [...normalizers, ...preTokenizers].some(addsSpace);
  const declared = {
    normalizer: normalizers.filter((step) => !marksSpaces(step)),
    pre_tokenizer: splittingSteps(preTokenizers, normalizers.some(marksSpaces)),
    add_prefix_space: hasPrefix,
    prepend_scheme: preTokenizers.find(isMetaspace)?.prepend_scheme,
    post_processor: readPostProcessing(postProcessorSchema.safeParse(json.post_processor).data),
    decoder: stepsOf(json.decoder).map((step) => (step.type === 'ByteLevel' ? { type: step.type } : step)),
  };
  const inConfig = { ...config, ...Object.fromEntries(SWITCHES.map((key) => [key, config[key] ?? false])) };
  const stated = new Map([
    ...flatSettings(inConfig, 'tokenizer_config.', (key) => NOT_STEPS.test(key) && !SWITCHES.includes(key)),
    ...flatSettings({ 'tokenizer_config.add_prefix_space': config.add_prefix_space ?? (file && hasPrefix) }),
    ...tokenFlags(added, settings, normalizers.length > 0),
    ...flatSettings(file ? declared : vocabularyDigests(files)),
  ]);
  const merges = Array.isArray(model.merges) ? digest(model.merges.map((pair) => [pair].flat().join(' '))) : undefined;
  const templates = chatTemplateMetadata(files, config.chat_template);
  const besidesGguf = {
    merges,
    added_tokens: added.map(({ id, content }) => [id, content]),
    bos_token: namedTokens.get('bos_token'),
    eos_token: namedTokens.get('eos_token'),
    ...Object.fromEntries([...templates.keys()].map((key) => [key, metadataString(templates, key)])),
  };
  return {
    model: flatSettings(file ? modelSettings(model, added) : {}, 'model.'),
    stated,
    besidesGguf: flatSettings(besidesGguf),
  };
}
