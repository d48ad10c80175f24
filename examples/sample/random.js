// Seeded weights from integer arithmetic alone, so they are the same on every machine.

/** Gives a function that fills a Float32Array with roughly normal values of mean 0 and deviation `spread`. */
export function normalSource(seed) {
  let state = Math.imul(seed + 1, 0x9e3779b1) | 1;
  const nextWord = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return state;
  };
  // Four uniform 16-bit numbers sum to this mean and deviation.
  const mean = 131070;
  const deviation = 37837;
  return (values, spread) => {
    for (let index = 0; index < values.length; index++) {
      const first = nextWord();
      const second = nextWord();
      const sum = (first & 0xffff) + (first >>> 16) + (second & 0xffff) + (second >>> 16);
      values[index] = ((sum - mean) / deviation) * spread;
    }
    return values;
  };
}

/** The bytes of f32 values as F32, or cut short to BF16. */
export function floatBytes(values, dtype) {
  if (dtype === 'F32') return Buffer.from(values.buffer, values.byteOffset, values.byteLength);
  const words = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const halves = new Uint16Array(values.length);
  for (let index = 0; index < halves.length; index++) halves[index] = words[index] >>> 16;
  return Buffer.from(halves.buffer);
}
