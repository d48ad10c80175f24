import { type Warning, WeightsmithError } from '../errors.js';
import { addTokens } from './added-tokens.js';
import { byteLevelFromJson, byteLevelFromVocab } from './byte-level.js';
import { chatTemplateMetadata } from './chat-templates.js';
import type { TokenizerFiles } from './files.js';
import type { GgufTokenizer, TokenizerRequest, Warn } from './request.js';
import { sentencePieceFromJson, sentencePieceFromModel } from './sentencepiece.js';
import { readSettings, type Settings } from './settings.js';
import { specialTokenMetadata } from './special-tokens.js';
import { settleStripping } from './stripping.js';
import { tokenMetadata } from './token-metadata.js';
import { readTokenizerJson, type TokenizerJson } from './tokenizer-json.js';
import type { Vocabulary } from './vocabulary.js';

export interface TokenizerTask {
  /** The folder's location, for error messages. */
  readonly folder: string;
  readonly files: TokenizerFiles;
  readonly request: TokenizerRequest;
}

function readVocabulary(
  task: TokenizerTask,
  json: TokenizerJson | undefined,
  settings: Settings,
  warn: Warn,
): Vocabulary {
  const { files, request } = task;
  const model = files.get('tokenizer.model');
  const vocab = files.get('vocab.json');
  const merges = files.get('merges.txt');
  if (json?.kind === 'byte-level') return byteLevelFromJson(json, request, warn);
  if (json) return sentencePieceFromJson(json, model, settings, warn);
  if (vocab && merges) return byteLevelFromVocab({ vocab, merges }, settings, request, warn);
  if (model) return sentencePieceFromModel(model, settings, request.rows, warn);
  const finding = vocab
    ? 'has vocab.json but no merges.txt'
    : 'has no tokenizer.json, no tokenizer.model and no vocab.json with merges.txt';
  throw new WeightsmithError(
    'bad-tokenizer',
    `${task.folder} ${finding}, and a GGUF model needs its tokenizer. Copy in the tokenizer files of the base model.`,
  );
}

export function convertTokenizer(task: TokenizerTask): GgufTokenizer {
  const { files, request } = task;
  const warnings: Warning[] = [];
  const warn: Warn = (code, message) => void warnings.push({ code, message });

  const settings = readSettings(files);
  const jsonFile = files.get('tokenizer.json');
  const json = jsonFile && readTokenizerJson(jsonFile, request.rows, settings.specialTexts);
  const vocabulary = readVocabulary(task, json, settings, warn);
  if (vocabulary.model === 'llama' && request.preTokenizer !== undefined) {
    warn('unused-option', `--pre-tokenizer has no effect: ${vocabulary.file.name} is a SentencePiece tokenizer.`);
  }
  const templates = chatTemplateMetadata(files, settings.config.chat_template);
  const { added, addedIds } = addTokens(vocabulary, { json, settings, templates }, request, warn);
  const strips = settleStripping(vocabulary, added, request, warn);
  const metadata = new Map([
    ...tokenMetadata(vocabulary, request.rows, warn),
    ...specialTokenMetadata({ vocabulary, addedIds, postProcessing: json?.postProcessing, settings, request }, warn),
    ...templates,
  ]);
  return { metadata, strips, warnings };
}
