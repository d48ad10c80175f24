// Tells a PyTorch file by its first bytes. It stands apart so that the reader is loaded only for such a file.
/** 0x1950a86a20f9469cfc6c, as pickle protocol 1 spells it and as the later ones do. */
const MAGIC_NUMBERS = [Buffer.from('L119547037146038801333356L'), Buffer.from('8a0a6cfc9c46f9206aa85019', 'hex')];
/** Room for that number after a protocol and a frame. */
export const SIGNATURE_BYTES = 32;

export function hasLegacyMagic(start: Uint8Array): boolean {
  return MAGIC_NUMBERS.some((magic) => Buffer.from(start.subarray(0, SIGNATURE_BYTES)).includes(magic));
}

export function isZip(start: Uint8Array): boolean {
  return Buffer.from(start.subarray(0, 4)).toString('latin1') === 'PK\x03\x04';
}

/** Any zip file or pickle counts, so that the reader can say what is wrong with it. */
export function looksLikeTorch(start: Uint8Array): boolean {
  const [opcode, protocol = 0] = start;
  return isZip(start) || hasLegacyMagic(start) || (opcode === 0x80 && protocol >= 2 && protocol <= 5);
}
