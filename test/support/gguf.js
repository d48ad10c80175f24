import { scratchFile } from './scratch.js';

export const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
export const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
export const string = (text) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

export const stringEntry = (key, text) => Buffer.concat([string(key), u32(8), string(text)]);
export const f32Entry = (key, value) =>
  Buffer.concat([string(key), u32(6), Buffer.from(Float32Array.of(value).buffer)]);
export const u32Entry = (key, value) => Buffer.concat([string(key), u32(4), u32(value)]);

/** Each tensor is `{ name, shape, data }`, with ggml's `type` number if it is not F32, and perhaps a false `offset`. */
export function ggufBytes({ version = 3, entries = [], tensors = [], alignment = 32 }) {
  const padded = (bytes) => Buffer.concat([bytes], Math.ceil(bytes.length / alignment) * alignment);
  const header = [Buffer.from('GGUF'), u32(version), u64(tensors.length), u64(entries.length), ...entries];
  let end = 0;
  for (const { name, shape, type = 0, data, offset = end } of tensors) {
    header.push(string(name), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset));
    end += padded(data).length;
  }
  return Buffer.concat([padded(Buffer.concat(header)), ...tensors.map(({ data }) => padded(data))]);
}

export const fileWith = (bytes, name = 'in.gguf') => scratchFile(name, bytes);

export const ggufWith = (contents) => fileWith(ggufBytes(contents));
