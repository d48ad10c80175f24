// Edits of config.json that work on its text, so that key order, big numbers, NaN and Infinity stay as written.
// A quotation mark inside a JSON string is escaped, so these patterns cannot match there.
import { TORCH_DTYPES } from '../tensor/encoding.js';

/** Sets every float `dtype` and `torch_dtype`, or only those that say `from`, in nested configs too. */
export function withDtype(text: string, dtype: string, from?: string): string {
  const old = from === undefined ? [...TORCH_DTYPES.values()].join('|') : TORCH_DTYPES.get(from);
  return text.replace(new RegExp(`("(?:torch_)?dtype"\\s*:\\s*)"(?:${old})"`, 'g'), `$1"${TORCH_DTYPES.get(dtype)}"`);
}

export function withTiedEmbeddings(text: string): string {
  const setting = /("tie_word_embeddings"\s*:\s*)(?:true|false|null)/g;
  if (text.search(setting) >= 0) return text.replace(setting, '$1true');
  return text.replace(/\{(\s*)/, '{$1"tie_word_embeddings": true,$1');
}
