const OPEN_BRACE = 0x7b;
const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;
const SPACE = 0x20;

/**
 * Removes the indentation of pretty-printed UTF-8 JSON, overwriting `bytes`. Line numbers stay as they were.
 * Indentation is half of a large tokenizer.json, and costs two bytes a space once decoded.
 */
export function stripIndentation(bytes: Uint8Array): Uint8Array {
  const isPrettyUtf8 = bytes[0] === OPEN_BRACE && (bytes[1] === LINE_FEED || bytes[1] === CARRIAGE_RETURN);
  if (!isPrettyUtf8) return bytes;
  let kept = 0;
  let previous = 0;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at] as number;
    // A JSON string cannot hold a raw line feed, so this space is outside one.
    if (byte === SPACE && previous === LINE_FEED) continue;
    bytes[kept++] = byte;
    previous = byte;
  }
  return bytes.subarray(0, kept);
}
