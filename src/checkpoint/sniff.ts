import { looksLikeGguf } from '../containers/gguf/read.js';
import { looksLikeSafetensors } from '../containers/safetensors.js';
import { looksLikeTorch } from '../containers/torch/signature.js';
import { WeightsmithError } from '../errors.js';
import { readRange, type Source } from '../io/source.js';
import { decodeText, isLfsPointer } from '../text/decode.js';

export type FileKind = 'gguf' | 'safetensors' | 'json' | 'lfs-pointer' | 'pytorch' | 'web-page' | 'stub' | 'unknown';

const SNIFF_BYTES = 256;
/** A safetensors length and the two braces of an empty header. */
const SMALLEST_FILE_BYTES = 10;

const MISFITS: Partial<Record<FileKind, string>> = {
  'web-page': 'a web page, not a weight file',
  gguf: 'a GGUF, where another format was expected',
  safetensors: 'a safetensors file, where another format was expected',
  pytorch: 'a PyTorch file, where another format was expected',
};

/** Tells a format by its content, whatever the file is called. */
export async function sniff(source: Source): Promise<FileKind> {
  if (source.size < SMALLEST_FILE_BYTES) return 'stub';
  const start = await readRange(source, 0, Math.min(SNIFF_BYTES, source.size));
  if (looksLikeGguf(start)) return 'gguf';
  if (looksLikeSafetensors(start)) return 'safetensors';
  if (isLfsPointer(start)) return 'lfs-pointer';
  if (looksLikeTorch(start)) return 'pytorch';
  const text = decodeText(start).trimStart();
  if (text.startsWith('{')) return 'json';
  return /^<(!doctype|html|\?xml)/i.test(text) ? 'web-page' : 'unknown';
}

export function notWeights(source: Source, kind: FileKind): WeightsmithError {
  const { location, size } = source;
  if (kind === 'stub') {
    return new WeightsmithError(
      'truncated',
      `${location} is truncated: it has only ${size} bytes. Download or copy it again.`,
    );
  }
  const found = MISFITS[kind] ?? 'neither safetensors nor GGUF nor a PyTorch file';
  return new WeightsmithError(
    'unknown-format',
    `${location} is ${found}. Check that it is the right file, or download it again.`,
  );
}
