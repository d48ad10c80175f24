// A record holds no weights. It keeps each file with its tensors blanked, and they are filled in from today's output.
import fs from 'node:fs';
import path from 'node:path';
import zlib from 'node:zlib';

/** Where a tensor's bytes lie, as pairs of start and end. A pack's experts are interleaved. */
function rangesOf({ offset, bytes, shape, stride }) {
  if (stride === undefined) return [[offset, offset + bytes]];
  const starts = Array.from({ length: shape[0] }, (_, slice) => offset + slice * stride);
  return starts.map((start) => [start, start + bytes / shape[0]]);
}

/** The bytes of the files that a receipt lists, one after another, with zeros for their tensors. */
export function skeletonOf(folder, { files }) {
  const blanked = files.map(({ name, tensors }) => {
    const bytes = fs.readFileSync(path.join(folder, name));
    for (const [start, end] of tensors.flatMap(rangesOf)) bytes.fill(0, start, end);
    return bytes;
  });
  return Buffer.concat(blanked);
}

/** The bytes of each tensor that a receipt lists, by name. */
export function tensorBytes(folder, { files }) {
  const entries = files.flatMap(({ name, tensors }) => {
    const bytes = fs.readFileSync(path.join(folder, name));
    const read = (tensor) => Buffer.concat(rangesOf(tensor).map((range) => bytes.subarray(...range)));
    return tensors.map((tensor) => [tensor.name, read(tensor)]);
  });
  return new Map(entries);
}

/** Writes a receipt's files again, from their skeleton and their tensors. */
export function rebuild(folder, { files }, skeleton, data) {
  let position = 0;
  for (const { name, bytes: size, tensors } of files) {
    const bytes = Buffer.from(skeleton.subarray(position, position + size));
    position += size;
    for (const tensor of tensors) {
      let copied = 0;
      for (const [start, end] of rangesOf(tensor))
        copied += data.get(tensor.name).copy(bytes, start, copied, copied + end - start);
    }
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), bytes);
  }
}

/** Skeletons are mostly zeros and the same tokenizer, so they are compressed together. */
export const packSkeletons = (skeletons) => zlib.brotliCompressSync(Buffer.concat(skeletons));

export function unpackSkeletons(bytes, receipts) {
  const all = zlib.brotliDecompressSync(bytes);
  let end = 0;
  return receipts.map(({ files }) => {
    const start = end;
    end += files.reduce((sum, file) => sum + file.bytes, 0);
    return all.subarray(start, end);
  });
}
