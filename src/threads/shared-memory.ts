/**
 * Does what `target.set(source)` does. To or from shared memory V8 would copy with atomic operations, a byte at a time
 * unless both sides are aligned alike, while `fill` is a plain memcpy.
 */
export function copyBytes(source: Uint8Array, target: Uint8Array): void {
  if (source.length > target.length) throw new RangeError(`${source.length} bytes do not fit in ${target.length}.`);
  if (source.length > 0) Buffer.from(target.buffer, target.byteOffset, source.length).fill(source);
}
