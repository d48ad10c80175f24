export const MAGIC = 'GGUF';
export const DEFAULT_ALIGNMENT = 32;
export const ALIGNMENT_KEY = 'general.alignment';
export const MAX_DIMENSIONS = 4;
/** ggml keeps a name in 64 bytes, the closing zero among them. */
export const MAX_NAME_BYTES = 63;
