// The steps and spellings of the two kinds of tokenizer that encoders have: WordPiece and Unigram.
import type { GgufMetadata } from '../../containers/gguf/values.js';
import { isWholeCharacterMap } from '../unigram.js';
import { SPACE_MARK, TOKEN_TYPE } from '../vocabulary.js';
import { CONTINUATION } from '../wordpiece.js';
import { beyondRepair, type Pipeline, PREFIX, type Respelling, readFlag, readList } from './tokens.js';

/** Early converters left such tokens as they were, whatever their type. */
const BRACKETED = /^\[.+\]$/s;

/** Moves the mark from the pieces that start a word to those that continue one. */
export const markContinuations: Respelling = (texts, types) =>
  texts.map((text, id) => {
    if (text.startsWith(SPACE_MARK)) return text.slice(SPACE_MARK.length);
    const isPiece = (types?.[id] ?? TOKEN_TYPE.normal) === TOKEN_TYPE.normal && !BRACKETED.test(text);
    return isPiece && !text.startsWith(CONTINUATION + SPACE_MARK) ? CONTINUATION + text : text;
  });

export function wordPiecePipeline(metadata: GgufMetadata): Pipeline {
  const lowercase = readFlag(metadata, 'normalizer.lowercase', true);
  const stripsAccents = readFlag(metadata, 'normalizer.strip_accents', lowercase);
  return {
    normalizer: {
      type: 'BertNormalizer',
      clean_text: true,
      handle_chinese_chars: true,
      strip_accents: stripsAccents === lowercase ? null : stripsAccents,
      lowercase,
    },
    preTokenizer: { type: 'BertPreTokenizer' },
    decoder: { type: 'WordPiece', prefix: CONTINUATION, cleanup: true },
    model: { type: 'WordPiece' },
    addsBosByDefault: true,
    addsSepByDefault: true,
    forcesBos: true,
    defaultIds: { pad: 0, unk: 100, bos: 101, sep: 102, mask: 103 },
  };
}

/**
 * llama.cpp's converter pads XLM-RoBERTa's list before it shifts the ids. So each padding token is named for the id
 * before its own, and the first of them stands where `<mask>` should.
 */
export const restoreMask: Respelling = (texts) => {
  const isShifted = (text: string, id: number): boolean => text === `[PAD${id - 1}]`;
  const maskId = texts.includes('<mask>') ? -1 : texts.findIndex(isShifted);
  return texts.map((text, id) => {
    if (id === maskId) return '<mask>';
    return isShifted(text, id) ? `[PAD${id}]` : text;
  });
};

function characterMapSteps(metadata: GgufMetadata): object[] {
  const bytes = Buffer.from(readList<number>(metadata, 'precompiled_charsmap', 'uint8', 'int8') ?? []);
  if (bytes.length === 0) return [];
  if (!isWholeCharacterMap(bytes)) throw beyondRepair(`has a ${PREFIX}precompiled_charsmap that is cut short`);
  return [{ type: 'Precompiled', precompiled_charsmap: bytes.toString('base64') }];
}

export function unigramPipeline(metadata: GgufMetadata): Pipeline {
  const composing = readFlag(metadata, 'normalizer.nfc', false) ? [{ type: 'NFC' }] : [];
  const normalizers = [...composing, ...characterMapSteps(metadata)];
  // Where llama.cpp drops spaces, it puts one before every word, the first included.
  const dropsSpaces = readFlag(metadata, 'remove_extra_whitespaces', false);
  const hasPrefix = dropsSpaces || readFlag(metadata, 'add_space_prefix', false);
  const scheme = hasPrefix ? 'always' : 'never';
  const marking = { type: 'Metaspace', replacement: SPACE_MARK, prepend_scheme: scheme, split: true };
  return {
    normalizer: normalizers.length > 1 ? { type: 'Sequence', normalizers } : (normalizers[0] ?? null),
    preTokenizer: dropsSpaces ? { type: 'Sequence', pretokenizers: [{ type: 'WhitespaceSplit' }, marking] } : marking,
    decoder: marking,
    model: { type: 'Unigram' },
    addsBosByDefault: false,
    addsEosByDefault: true,
    defaultIds: { pad: 0, eos: 1, unk: 2 },
  };
}
