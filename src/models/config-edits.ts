// Edits of config.json that work on its text, so that key order, big numbers, NaN and Infinity stay as written.
// A quotation mark inside a JSON string is escaped, so these patterns cannot match there.

const TORCH_DTYPES: ReadonlyMap<string, string> = new Map([
  ['F32', 'float32'],
  ['F16', 'float16'],
  ['BF16', 'bfloat16'],
]);

/** Sets every float `dtype` and `torch_dtype`, in nested configs too. */
export function withDtype(text: string, dtype: string): string {
  return text.replace(/("(?:torch_)?dtype"\s*:\s*)"(?:bfloat16|float(?:16|32|64))"/g, `$1"${TORCH_DTYPES.get(dtype)}"`);
}

export function withTiedEmbeddings(text: string): string {
  const setting = /("tie_word_embeddings"\s*:\s*)(?:true|false|null)/g;
  if (text.search(setting) >= 0) return text.replace(setting, '$1true');
  return text.replace(/\{(\s*)/, '{$1"tie_word_embeddings": true,$1');
}
