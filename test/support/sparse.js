import fs from 'node:fs';
import path from 'node:path';
import { valueCount } from '../../examples/sample/model.js';
import { writeShards } from '../../examples/sample/safetensors.js';

const VALUE_BYTES = { F8_E4M3: 1, BF16: 2, F32: 4, I32: 4 };

/** Writes zeros that take no room on the disk. Each of `shapes` is a name, a shape, and a type if that is not BF16. */
export function writeSparseShards(folder, shapes, count) {
  const tensors = shapes.map(([name, shape, dtype = 'BF16']) => ({
    name,
    dtype,
    shape,
    bytes: VALUE_BYTES[dtype] * valueCount(shape),
    pieces: [],
  }));
  writeShards(folder, tensors, count);
  for (const name of fs.readdirSync(folder).filter((each) => each.endsWith('.safetensors'))) {
    const file = path.join(folder, name);
    const header = fs.readFileSync(file);
    const entries = Object.values(JSON.parse(header.subarray(8)));
    const dataBytes = entries.reduce((end, { data_offsets: offsets = [0, 0] }) => Math.max(end, offsets[1]), 0);
    fs.truncateSync(file, header.length + dataBytes);
  }
}
