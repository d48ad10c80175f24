// A writer of sample files that shares no code with the product.
import fs from 'node:fs';
import path from 'node:path';

export const writeJson = (folder, name, value) =>
  fs.writeFileSync(path.join(folder, name), JSON.stringify(value, null, 2));

/** Each tensor is `{ name, dtype, shape }` with its `data`, or with its size in `bytes` and an iterable of `pieces`. */
export function writeSafetensors(file, tensors, { metadata = { format: 'pt' }, padding = 0 } = {}) {
  const entries = [['__metadata__', metadata]];
  let end = 0;
  for (const { name, dtype, shape, data, bytes = data.length } of tensors) {
    entries.push([name, { dtype, shape, data_offsets: [end, end + bytes] }]);
    end += bytes;
  }
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)) + ' '.repeat(padding));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(header.length));
  const descriptor = fs.openSync(file, 'w');
  fs.writeFileSync(descriptor, Buffer.concat([length, header]));
  for (const { data, pieces = [data] } of tensors) {
    for (const piece of pieces) fs.writeFileSync(descriptor, piece);
  }
  fs.closeSync(descriptor);
  return file;
}

/** Writes `model.safetensors`, or that many shards and their index. */
export function writeShards(folder, tensors, count) {
  if (count === 1) {
    writeSafetensors(path.join(folder, 'model.safetensors'), tensors);
    return;
  }
  const fiveDigits = (number) => String(number).padStart(5, '0');
  const weightMap = {};
  for (let shard = 0; shard < count; shard++) {
    const name = `model-${fiveDigits(shard + 1)}-of-${fiveDigits(count)}.safetensors`;
    const members = tensors.filter((_, index) => Math.floor((index * count) / tensors.length) === shard);
    writeSafetensors(path.join(folder, name), members);
    for (const member of members) weightMap[member.name] = name;
  }
  writeJson(folder, 'model.safetensors.index.json', { metadata: {}, weight_map: weightMap });
}
