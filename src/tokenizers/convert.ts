// Turns the files of a Hugging Face tokenizer into GGUF metadata.
import { arrayValue, type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../errors.js';
import { counted, groupDigits } from '../text/phrases.js';
import { addTokens, settleStripping } from './added-tokens.js';
import { byteLevelFromJson, byteLevelFromVocab } from './byte-level.js';
import { quote, type TokenizerFiles } from './files.js';
import { sentencePieceFromJson, sentencePieceFromModel } from './sentencepiece.js';
import { chatTemplateMetadata, readSettings, type Settings } from './settings.js';
import { specialTokenMetadata } from './special-tokens.js';
import { readTokenizerJson, type TokenizerJson } from './tokenizer-json.js';
import { type GgufTokenizer, TOKEN_TYPE, type TokenizerRequest, type Vocabulary, type Warn } from './vocabulary.js';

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
function tokenMetadata(vocabulary: Vocabulary, rows: number, warn: Warn): GgufMetadata {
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
