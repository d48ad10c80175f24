// The number that each one-byte code stands for.

const everyCode = (level: (code: number) => number): Float32Array =>
  Float32Array.from({ length: 256 }, (_, code) => level(code));

/** `special` gives the magnitudes that the format sets aside, by their bits. */
function smallFloat(exponentBits: number, mantissaBits: number, special: Record<number, number> = {}): Float32Array {
  const signBit = 1 << (exponentBits + mantissaBits);
  const steps = 1 << mantissaBits;
  const bias = (1 << (exponentBits - 1)) - 1;
  return everyCode((code) => {
    const bits = code % signBit;
    const exponent = bits >> mantissaBits;
    const significand = (bits % steps) / steps + Math.min(exponent, 1);
    const magnitude = special[bits] ?? significand * 2 ** (Math.max(exponent, 1) - bias);
    return code & signBit ? -magnitude : magnitude;
  });
}

const MAKERS = {
  INTEGER: () => everyCode((code) => code),
  E2M1: () => smallFloat(2, 1),
  F8_E4M3: () => smallFloat(4, 3, { 127: NaN }),
  F8_E5M2: () => smallFloat(5, 2, { 124: Infinity, 125: NaN, 126: NaN, 127: NaN }),
  F8_E8M0: () => everyCode((code) => (code === 255 ? NaN : 2 ** (code - 127))),
};

export type LevelsName = keyof typeof MAKERS;

const made: Partial<Record<LevelsName, Float32Array>> = {};

export function levelsOf(name: LevelsName): Float32Array {
  made[name] ??= MAKERS[name]();
  return made[name];
}
