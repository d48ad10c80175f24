// Files that torch.save wrote, and a writer for the large, odd and damaged ones that it would not.
import fs from 'node:fs';
import path from 'node:path';
import { gunzipSync } from 'node:zlib';
import { convert, inspect } from '../../dist/index.js';
import { fingerprints, readTensors } from './models.js';
import { scratchFile, scratchPath } from './scratch.js';

export const VECTORS = JSON.parse(fs.readFileSync(new URL('../vectors/torch/files.json', import.meta.url), 'utf8'));
export const vectorBytes = (name) => gunzipSync(Buffer.from(VECTORS[name].gzip, 'base64'));

export const fileOf = (bytes, name = 'model.pt') => scratchFile(name, bytes);

export const vectorFile = (name) => fileOf(vectorBytes(name), name);

/** "name TYPE shape hash" for each tensor in the source's order, after a conversion to safetensors. */
export async function tensorLines(source) {
  const output = scratchPath('out.safetensors');
  await convert(source, output, { threads: 1 });
  const converted = await fingerprints(output);
  const { files } = await inspect(source);
  return files.flatMap((file) => file.tensors).map(({ name }) => `${name} ${converted[name]}`);
}

const join = (...pieces) => Buffer.concat(pieces.flat().map((piece) => Buffer.from(piece, 'latin1')));

function littleEndian(value, length) {
  const bytes = Buffer.alloc(8);
  bytes.writeBigInt64LE(BigInt(value));
  return bytes.subarray(0, length);
}

const STORAGE_CLASSES = { F32: 'FloatStorage', BF16: 'BFloat16Storage', U8: 'ByteStorage' };
const denseStrides = (shape) => shape.map((_, axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1));

/** Each gives the instructions that leave one value on a pickle's stack. */
export const text = (value) => join('X', littleEndian(Buffer.byteLength(value), 4), Buffer.from(value));
export const integer = (value) => join('\x8a\x08', littleEndian(value, 8));
export const tuple = (items) => join('(', items, 't');
export const dictionary = (entries) =>
  join('}(', ...Object.entries(entries).map(([key, value]) => [text(key), value]), 'u');

export function tensor({ key = '0', dtype = 'F32', elements = 0, offset = 0, shape, strides = denseStrides(shape) }) {
  const storage = tuple([
    text('storage'),
    `ctorch\n${STORAGE_CLASSES[dtype]}\n`,
    text(key),
    text('cpu'),
    integer(elements),
  ]);
  const args = [storage, 'Q', integer(offset), tuple(shape.map(integer)), tuple(strides.map(integer)), '\x89}'];
  return join('ctorch._utils\n_rebuild_tensor_v2\n', tuple(args), 'R');
}

export const pickle = (...pieces) => join('\x80\x02', ...pieces, '.');

/** Writes a zip64 file. A storage that is a number is a hole of that many bytes. */
export function writeZip(file, pickled, storages = {}) {
  const entries = [['data.pkl', pickled], ...Object.entries(storages).map(([key, data]) => [`data/${key}`, data])];
  const descriptor = fs.openSync(file, 'w');
  const directory = [];
  let at = 0;
  const write = (bytes) => {
    at += typeof bytes === 'number' ? bytes : fs.writeSync(descriptor, bytes, 0, bytes.length, at);
  };
  const fields = (length, ...values) => join(values.map((value) => littleEndian(value, length)));
  for (const [entry, data] of entries) {
    const name = `archive/${entry}`;
    const size = typeof data === 'number' ? data : data.length;
    const common = join(fields(2, 45, 0, 0, 0, 0), fields(4, 0, -1, -1), fields(2, name.length, 28));
    const named = join(name, fields(2, 1, 24), fields(8, size, size, at));
    directory.push(join('PK\x01\x02', fields(2, 45), common, Buffer.alloc(10), fields(4, -1), named));
    write(join('PK\x03\x04', common, named));
    write(data);
  }
  const [start, listing] = [at, join(directory)];
  write(listing);
  const locator = join('PK\x06\x07', fields(4, 0), fields(8, at), fields(4, 1));
  const counts = fields(8, entries.length, entries.length, listing.length, start);
  write(join('PK\x06\x06', fields(8, 44), fields(2, 45, 45), fields(4, 0, 0), counts, locator));
  write(join('PK\x05\x06', fields(2, 0, 0, -1, -1), fields(4, -1, -1), fields(2, 0)));
  fs.closeSync(descriptor);
  return file;
}

export const zipOf = (pickled, storages) => writeZip(scratchPath('model.pt'), pickled, storages);

/** `tensors` is `{ name: { dtype, shape, data } }`. Those with the same `data` object share a storage. */
export function writeStateDictionary(file, tensors) {
  const storages = [...new Set(Object.values(tensors).map(({ data }) => data))];
  const entries = Object.entries(tensors).map(([name, { dtype, shape, strides, data }]) => [
    name,
    tensor({ key: String(storages.indexOf(data)), dtype, shape, strides }),
  ]);
  return writeZip(file, pickle(dictionary(Object.fromEntries(entries))), { ...storages });
}

/** A copy of a safetensors model with PyTorch files in their place. `edit` may change `{ name: tensor }`. */
export async function asTorchFolder(original, { shards = 1, edit = (tensors) => tensors } = {}) {
  const folder = scratchPath(path.basename(original));
  fs.cpSync(original, folder, { recursive: true, filter: (name) => !name.includes('.safetensors') });
  const tensors = Object.entries(edit(await readTensors(original)));
  const weightMap = {};
  for (let shard = 0; shard < shards; shard++) {
    const name = shards === 1 ? 'pytorch_model.bin' : `pytorch_model-0000${shard + 1}-of-0000${shards}.bin`;
    const own = tensors.filter((_, index) => index % shards === shard);
    writeStateDictionary(path.join(folder, name), Object.fromEntries(own));
    for (const [tensorName] of own) weightMap[tensorName] = name;
  }
  if (shards > 1) {
    fs.writeFileSync(path.join(folder, 'pytorch_model.bin.index.json'), JSON.stringify({ weight_map: weightMap }));
  }
  return folder;
}
