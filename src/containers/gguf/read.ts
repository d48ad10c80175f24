// Reads and checks a GGUF's header.
//
//   magic | version | count of tensors | count of keys | metadata | tensor infos | padding | the tensors' bytes
import { WeightsmithError } from '../../errors.js';
import type { Source } from '../../io/source.js';
import { GGML_TYPE_IDS } from '../../quant/ggml/index.js';
import { byteLength, encodingOf, rowLength, unknownType, unknownTypeId, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { limitExceeded } from '../../text/limits.js';
import { formatShape } from '../../text/phrases.js';
import {
  alignUp,
  badHeader,
  checkAxes,
  checkName,
  checkNotTruncated,
  headerTooLarge,
  inFileOrder,
  MAX_HEADER_BYTES,
  MAX_TENSORS,
  tooManyTensors,
  truncated,
} from '../stored-tensor.js';
import {
  ALIGNMENT_KEY,
  DEFAULT_ALIGNMENT,
  FIXED_WIDTH,
  type GgufMetadata,
  MAGIC,
  metadataNumber,
  VALUE_TYPES,
  type ValueType,
} from './values.js';
import '../../quant/index.js';

const FIRST_READ_BYTES = 1 << 18;

/** Walks a header whose length is not known beforehand, reading ahead in doubling steps. */
class HeaderCursor {
  position = 0;
  readonly #source: Source;
  #loaded = Buffer.alloc(0);

  constructor(source: Source) {
    this.#source = source;
  }

  /** Refuses a length or a count that the file cannot hold, before anything is allocated for it. */
  expect(length: number): void {
    const end = this.position + length;
    if (end > MAX_HEADER_BYTES) throw headerTooLarge(this.#source);
    if (end > this.#source.size) throw truncated(this.#source, end, 'its header');
  }

  async #load(length: number): Promise<void> {
    const end = this.position + length;
    if (end <= this.#loaded.length) return;
    this.expect(length);
    const size = Math.min(this.#source.size, Math.max(end, 2 * this.#loaded.length, FIRST_READ_BYTES));
    const grown = Buffer.alloc(size);
    grown.set(this.#loaded);
    await this.#source.read(this.#loaded.length, grown.subarray(this.#loaded.length));
    this.#loaded = grown;
  }

  async take(length: number): Promise<Buffer> {
    await this.#load(length);
    this.position += length;
    return this.#loaded.subarray(this.position - length, this.position);
  }

  async uint32(): Promise<number> {
    return (await this.take(4)).readUInt32LE();
  }

  /** Rounded above 2^53, where every caller refuses it anyway. */
  async uint64(): Promise<number> {
    return Number((await this.take(8)).readBigUInt64LE());
  }

  async string(): Promise<string> {
    return (await this.take(await this.uint64())).toString('utf8');
  }

  /** Waits only when it must: a vocabulary has hundreds of thousands of strings. */
  async skipStrings(count: number): Promise<void> {
    for (let index = 0; index < count; index++) {
      if (this.position + 8 > this.#loaded.length) await this.#load(8);
      const length = this.#loaded.readUInt32LE(this.position) + 2 ** 32 * this.#loaded.readUInt32LE(this.position + 4);
      this.position += 8;
      if (this.position + length > this.#loaded.length) await this.#load(length);
      this.position += length;
    }
  }

  /** A copy of the bytes walked since `start`, so that the read-ahead buffers can be freed. */
  copySince(start: number): Uint8Array {
    return new Uint8Array(this.#loaded.subarray(start, this.position));
  }
}

export interface GgufHeader {
  /** In file order. */
  readonly tensors: readonly StoredTensor[];
  readonly metadata: GgufMetadata;
}

const MAX_KEYS = 100_000;
/** The largest vocabularies have about 1,300,000 with their merges. */
const MAX_VALUES = 16_000_000;
const MAX_ARRAY_DEPTH = 16;
/** Each tensor that is written is padded to it. */
const MAX_ALIGNMENT = 2 ** 24;
/** More than ggml's four, because some diffusion runtimes raise that limit. */
const MAX_DIMENSIONS_READ = 8;
const SMALLEST_ENTRY_BYTES = 13;
const SMALLEST_TENSOR_INFO_BYTES = 24;
const DTYPES_BY_ID: ReadonlyMap<number, string> = new Map([...GGML_TYPE_IDS].map(([dtype, id]) => [id, dtype]));

export function looksLikeGguf(start: Uint8Array): boolean {
  return Buffer.from(start.subarray(0, MAGIC.length)).toString('latin1') === MAGIC;
}

function checkVersion(source: Source, version: number): void {
  if (version === 2 || version === 3) return;
  const isByteSwapped = version > 0 && version % 2 ** 24 === 0;
  const found = isByteSwapped ? 'a big-endian GGUF' : `GGUF version ${version}`;
  const remedy = 'Convert the model again from its original files.';
  const message = `${source.location} is ${found}; little-endian versions 2 and 3 are read. ${remedy}`;
  throw new WeightsmithError('unsupported', message);
}

async function readMetadata(source: Source, cursor: HeaderCursor, count: number): Promise<GgufMetadata> {
  let values = 0;

  async function readType(key: string): Promise<ValueType> {
    const id = await cursor.uint32();
    const type = VALUE_TYPES[id];
    if (!type) throw badHeader(source, `metadata key ${key} has the unknown value type ${id}`);
    return type;
  }

  async function skipValues(key: string, type: ValueType, length: number, depth: number): Promise<void> {
    cursor.expect(length);
    values += length;
    if (values > MAX_VALUES) throw limitExceeded(source.location, MAX_VALUES, `metadata values, at key ${key}`);
    if (type === 'string') return cursor.skipStrings(length);
    if (type !== 'array') {
      await cursor.take(length * FIXED_WIDTH[type].width);
      return;
    }
    if (depth === MAX_ARRAY_DEPTH)
      throw limitExceeded(source.location, MAX_ARRAY_DEPTH, `levels of nesting, at key ${key}`);
    for (let index = 0; index < length; index++) {
      await skipValues(key, await readType(key), await cursor.uint64(), depth + 1);
    }
  }

  const metadata: GgufMetadata = new Map();
  for (let index = 0; index < count; index++) {
    const key = await cursor.string();
    checkName(source, key);
    if (metadata.has(key)) throw badHeader(source, `metadata key ${key} appears twice`);
    const type = await readType(key);
    const start = cursor.position;
    await skipValues(key, type, 1, 0);
    metadata.set(key, { type, bytes: cursor.copySince(start) });
  }
  return metadata;
}

/** The offset that it gives counts from the start of the data. */
async function readTensorInfo(source: Source, cursor: HeaderCursor): Promise<StoredTensor> {
  const name = await cursor.string();
  checkName(source, name);
  const dimensions = await cursor.uint32();
  checkAxes(source, name, dimensions, MAX_DIMENSIONS_READ);
  const shape: number[] = [];
  for (let axis = 0; axis < dimensions; axis++) shape.unshift(await cursor.uint64());
  const typeId = await cursor.uint32();
  const offset = await cursor.uint64();

  const dtype = DTYPES_BY_ID.get(typeId) ?? unknownType(typeId);
  // One byte holds the place of an unknown type, until its neighbour tells its size.
  const bytes = byteLength(dtype, DTYPES_BY_ID.has(typeId) ? valueCount(shape) : Math.min(valueCount(shape), 1));
  const holdsWholeBlocks = rowLength(shape) % encodingOf(dtype).blockValues === 0;
  if (!holdsWholeBlocks || ![...shape, valueCount(shape), offset + bytes].every(Number.isSafeInteger)) {
    throw badHeader(source, `tensor ${name} cannot be ${dtype} ${formatShape(shape)} at offset ${offset}`);
  }
  return { name, dtype, shape, offset, bytes };
}

function checkPlacement(source: Source, tensors: readonly StoredTensor[], alignment: number): void {
  const names = new Set<string>();
  let end = 0;
  for (const { name, offset, bytes } of tensors) {
    if (names.has(name)) throw badHeader(source, `tensor ${name} appears twice`);
    if (offset % alignment !== 0) throw badHeader(source, `tensor ${name} is not aligned to ${alignment} bytes`);
    if (offset < end) throw badHeader(source, `tensor ${name} overlaps the one before it`);
    names.add(name);
    end = offset + bytes;
  }
}

/** A tensor of an unknown type is taken to reach the next, or the end of the file. `tensors` are in file order. */
function withUnknownSizes(source: Source, tensors: readonly StoredTensor[]): StoredTensor[] {
  return tensors.map((tensor, index) => {
    if (unknownTypeId(tensor.dtype) === undefined || tensor.bytes === 0) return tensor;
    return { ...tensor, bytes: (tensors[index + 1]?.offset ?? source.size) - tensor.offset };
  });
}

export async function readGguf(source: Source): Promise<GgufHeader> {
  const cursor = new HeaderCursor(source);
  await cursor.take(MAGIC.length);
  checkVersion(source, await cursor.uint32());
  const tensorCount = await cursor.uint64();
  const entryCount = await cursor.uint64();
  cursor.expect(entryCount * SMALLEST_ENTRY_BYTES + tensorCount * SMALLEST_TENSOR_INFO_BYTES);
  if (tensorCount > MAX_TENSORS) throw tooManyTensors(source.location);
  if (entryCount > MAX_KEYS) throw limitExceeded(source.location, MAX_KEYS, 'metadata keys');

  const metadata = await readMetadata(source, cursor, entryCount);
  const alignment = metadataNumber(metadata, ALIGNMENT_KEY) ?? DEFAULT_ALIGNMENT;
  if (!(alignment >= 1 && Number.isInteger(Math.log2(alignment)))) {
    throw badHeader(source, `${ALIGNMENT_KEY} is ${alignment}, not a power of two`);
  }
  if (alignment > MAX_ALIGNMENT) throw limitExceeded(source.location, MAX_ALIGNMENT, 'bytes of alignment');
  const infos: StoredTensor[] = [];
  for (let index = 0; index < tensorCount; index++) infos.push(await readTensorInfo(source, cursor));
  checkPlacement(source, infos.sort(inFileOrder), alignment);

  const dataStart = alignUp(cursor.position, alignment);
  const tensors = infos.map((tensor) => ({ ...tensor, offset: dataStart + tensor.offset }));
  checkNotTruncated(source, tensors);
  return { tensors: withUnknownSizes(source, tensors), metadata };
}
