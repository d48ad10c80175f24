import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';

/** Decodes text by the web's rule: UTF-8, unless a byte-order mark says UTF-16. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes);
}
