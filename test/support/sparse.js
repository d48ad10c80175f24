import fs from 'node:fs';
import path from 'node:path';
import { valueCount } from '../../examples/sample/model.js';
import { writeShards } from '../../examples/sample/safetensors.js';

/** Writes BF16 zeros that take no room on the disk. `shapes` are pairs of name and shape. */
export function writeSparseShards(folder, shapes, count) {
  const tensors = shapes.map(([name, shape]) => ({
    name,
    dtype: 'BF16',
    shape,
    bytes: 2 * valueCount(shape),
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
