// Reads and lays out safetensors files, and the index that says which shard holds each tensor.
//
//   length of the header: u64 | header: JSON | the tensors' bytes, with no gaps
import { WeightsmithError } from '../errors.js';
import { readRange, readWhole, type Source, staysInFolder } from '../io/source.js';
import { byteLength, valueCount } from '../tensor/encoding.js';
import type { StoredTensor, TensorInfo } from '../tensor/weight.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../text/json.js';
import { sizeOfPieces, writePieces } from '../text/json-pieces.js';
import { checkJsonLimits } from '../text/limits.js';
import { compareBytewise } from '../text/order.js';
import { formatShape, wordsIn } from '../text/phrases.js';
import {
  alignUp,
  badHeader,
  checkAxes,
  checkName,
  checkNotTruncated,
  headerTooLarge,
  inFileOrder,
  isSizeList,
  type Layout,
  MAX_HEADER_BYTES,
  MAX_TENSORS,
  placeInOrder,
  shardNumbering,
  sizeOf,
  tooManyTensors,
  truncated,
} from './stored-tensor.js';

/** Every dtype of the format, in the order that the safetensors library stores them: widest first, so all stay aligned. */
const SAFETENSORS_DTYPES = wordsIn(`
  U64 I64 F64 C64 F32 U32 I32 BF16 F16 U16 I16 F8_E5M2FNUZ F8_E4M3FNUZ F8_E8M0 F8_E4M3 F8_E5M2 I8 U8 F6_E3M2
  F6_E2M3 F4 BOOL
`);

/** The header's length comes first, as a 64-bit number. */
const LENGTH_BYTES = 8;
const METADATA_KEY = '__metadata__';

export type SafetensorsMetadata = ReadonlyMap<string, string>;

interface SafetensorsHeader {
  /** In file order. */
  readonly tensors: readonly StoredTensor[];
  readonly metadata: SafetensorsMetadata;
}

/** The format has no magic number: it starts with a length that text cannot spell, then a JSON object. */
export function looksLikeSafetensors(start: Uint8Array): boolean {
  const opensObject = Buffer.from(start.subarray(LENGTH_BYTES)).toString('latin1').trimStart().startsWith('{');
  return opensObject && start[6] === 0 && start[7] === 0;
}

function parseHeader(source: Source, bytes: Uint8Array): JsonObject {
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    // One entry may be the metadata.
    if (checkJsonLimits(text, source.location) > MAX_TENSORS + 1) throw tooManyTensors(source.location);
    const header: unknown = JSON.parse(text);
    if (isJsonObject(header)) return header;
  } catch (error) {
    // Any other is reported below, with a header that is no object.
    if (error instanceof WeightsmithError) throw error;
  }
  throw badHeader(source, 'its header is not a JSON object in UTF-8');
}

/** The experts of a large model have a few shapes between them, and each is kept once. */
type Shapes = Map<string, readonly number[]>;

function parseTensor(source: Source, name: string, entry: unknown, dataStart: number, shapes: Shapes): StoredTensor {
  checkName(source, name);
  const { dtype, shape, data_offsets: offsets } = isJsonObject(entry) ? entry : ({} as JsonObject);
  const [begin, end] = isSizeList(offsets) && offsets.length === 2 ? offsets : [];
  if (typeof dtype !== 'string' || !isSizeList(shape) || begin === undefined || end === undefined) {
    throw badHeader(source, `tensor ${name} needs a dtype, a shape and two data_offsets, in whole numbers`);
  }
  checkAxes(source, name, shape.length);
  if (!SAFETENSORS_DTYPES.includes(dtype)) {
    const known = `The format has ${SAFETENSORS_DTYPES.join(', ')}.`;
    const message = `${source.location}: tensor ${name} has the unknown dtype ${dtype}. ${known}`;
    throw new WeightsmithError('unsupported', message);
  }
  const bytes = byteLength(dtype, valueCount(shape));
  if (end - begin !== bytes) {
    const fault = `tensor ${name} has ${end - begin} bytes, but ${dtype} ${formatShape(shape)} takes ${bytes}`;
    throw badHeader(source, fault);
  }
  const key = shape.join();
  if (!shapes.has(key)) shapes.set(key, shape);
  return { name, dtype, shape: shapes.get(key) ?? shape, offset: dataStart + begin, bytes };
}

function parseMetadata(source: Source, entry: unknown): SafetensorsMetadata {
  const metadata = new Map<string, string>();
  // MLX writes null where there is none.
  if (entry === undefined || entry === null) return metadata;
  if (!isJsonObject(entry)) throw badHeader(source, `${METADATA_KEY} is not an object`);
  for (const [key, value] of Object.entries(entry)) {
    if (typeof value !== 'string') throw badHeader(source, `${METADATA_KEY} entry ${key} is not a string`);
    metadata.set(key, value);
  }
  return metadata;
}

/** The format allows no byte that belongs to two tensors, or to none. */
function checkTensorsFillFile(source: Source, tensors: readonly StoredTensor[], dataStart: number): void {
  let end = dataStart;
  for (const tensor of tensors) {
    if (tensor.offset < end) throw badHeader(source, `tensor ${tensor.name} overlaps the one before it`);
    if (tensor.offset > end) {
      const fault = `${tensor.offset - end} bytes before tensor ${tensor.name} belong to no tensor, or a name is used twice`;
      throw badHeader(source, fault);
    }
    end += tensor.bytes;
  }
  checkNotTruncated(source, tensors);
  if (end < source.size) throw badHeader(source, `${source.size - end} bytes follow its last tensor`);
}

export async function readSafetensors(source: Source): Promise<SafetensorsHeader> {
  if (source.size < LENGTH_BYTES) throw truncated(source, LENGTH_BYTES, 'its header');
  const length = Number(Buffer.from(await readRange(source, 0, LENGTH_BYTES)).readBigUInt64LE());
  if (length > MAX_HEADER_BYTES) throw headerTooLarge(source);
  // Data starts right after the header, aligned or not.
  const dataStart = LENGTH_BYTES + length;
  if (dataStart > source.size) throw truncated(source, dataStart, 'its header');
  const header = parseHeader(source, await readRange(source, LENGTH_BYTES, length));
  const shapes: Shapes = new Map();
  const tensors = Object.keys(header)
    .filter((name) => name !== METADATA_KEY)
    .map((name) => parseTensor(source, name, header[name], dataStart, shapes))
    .sort(inFileOrder);
  checkTensorsFillFile(source, tensors, dataStart);
  return { tensors, metadata: parseMetadata(source, header[METADATA_KEY]) };
}

function inLibraryOrder(a: TensorInfo, b: TensorInfo): number {
  return SAFETENSORS_DTYPES.indexOf(a.dtype) - SAFETENSORS_DTYPES.indexOf(b.dtype) || compareBytewise(a.name, b.name);
}

/** Built as text, because a JavaScript object would move keys that look like numbers to the front. */
function* headerPieces(metadata: SafetensorsMetadata, tensors: readonly TensorInfo[]): Generator<string> {
  const member = (key: string, value: unknown): string => `${JSON.stringify(key)}:${JSON.stringify(value)}`;
  const settings = [...metadata.keys()].sort(compareBytewise).map((key) => member(key, metadata.get(key)));
  yield metadata.size > 0 ? `{"${METADATA_KEY}":{${settings.join(',')}}` : '{';
  let comma = metadata.size > 0 ? ',' : '';
  let offset = 0;
  for (const tensor of tensors) {
    const { name, dtype, shape } = tensor;
    const end = offset + sizeOf(tensor);
    yield comma + member(name, { dtype, shape, data_offsets: [offset, end] });
    offset = end;
    comma = ',';
  }
  yield '}';
}

/** Lays a file out as the safetensors library does, but with the metadata keys sorted, or with the tensors as `given`. */
export function safetensorsHeader<Tensor extends TensorInfo>(
  metadata: SafetensorsMetadata,
  tensors: readonly Tensor[],
  order: 'library' | 'given' = 'library',
): Layout<Tensor> {
  const ordered = order === 'given' ? tensors : tensors.toSorted(inLibraryOrder);
  const paddedLength = alignUp(sizeOfPieces(headerPieces(metadata, ordered)), 8);
  const header = Buffer.alloc(LENGTH_BYTES + paddedLength, ' ');
  header.writeBigUInt64LE(BigInt(paddedLength));
  writePieces(headerPieces(metadata, ordered), header, LENGTH_BYTES);
  return { ...placeInOrder(ordered, 1, header.length), header };
}

export const INDEX_NAME = 'model.safetensors.index.json';
export const SINGLE_FILE_NAME = 'model.safetensors';

/** From each tensor's name to the name of its shard. */
export type ShardIndex = ReadonlyMap<string, string>;

export async function readShardIndex(source: Source): Promise<ShardIndex> {
  const { weight_map: weightMap } = parseJsonObject(await readWhole(source), source.location);
  const count = isJsonObject(weightMap) ? Object.keys(weightMap).length : 0;
  if (count > MAX_TENSORS) throw tooManyTensors(source.location);
  if (!isJsonObject(weightMap) || count === 0) {
    const remedy = 'Name the model folder, its index or a weight file.';
    const message = `${source.location} is not a shard index: it has no weight_map that lists tensors. ${remedy}`;
    throw new WeightsmithError('bad-index', message);
  }
  const index = new Map<string, string>();
  /** From each shard's name as it is written. */
  const names = new Map<unknown, string>();
  for (const tensor of Object.keys(weightMap)) {
    const shard = weightMap[tensor];
    const name = names.get(shard) ?? (typeof shard === 'string' ? shard.replace(/^(\.\/)+/, '') : '');
    if (!names.has(shard) && !staysInFolder(name)) {
      const found = `places ${tensor} in ${JSON.stringify(shard)}, which is not a file within its folder`;
      throw new WeightsmithError('bad-index', `${source.location} ${found}. Mend the index, or download it again.`);
    }
    names.set(shard, name);
    index.set(tensor, name);
  }
  return index;
}

export function shardName(shard: number, shards: number): string {
  return shards === 1 ? SINGLE_FILE_NAME : `model-${shardNumbering(shard, shards)}.safetensors`;
}

/** Names that are whole numbers come first in an index, by their value, as they do in a JavaScript object. */
function numberIn(name: string): number {
  const isIndex = /^(0|[1-9]\d{0,9})$/.test(name) && Number(name) < 2 ** 32 - 1;
  return isIndex ? Number(name) : Number.MAX_SAFE_INTEGER;
}

/** As transformers writes it, or given the number of parameters, as mlx-lm does. */
export function shardIndexBytes(
  shards: readonly { name: string; tensors: readonly StoredTensor[] }[],
  mlxParameters?: number,
): Uint8Array {
  const entries = shards.flatMap((shard) => shard.tensors.map((tensor) => ({ tensor, shard: shard.name })));
  entries.sort(
    ({ tensor: a }, { tensor: b }) => numberIn(a.name) - numberIn(b.name) || compareBytewise(a.name, b.name),
  );
  const size = entries.reduce((sum, { tensor }) => sum + tensor.bytes, 0);
  const [indent, ending] = mlxParameters === undefined ? ['  ', '\n'] : ['    ', ''];
  const empty = { metadata: { total_size: size, total_parameters: mlxParameters }, weight_map: {} };

  function* pieces(): Generator<string> {
    yield JSON.stringify(empty, null, indent).slice(0, -'}\n}'.length);
    for (const [index, { tensor, shard }] of entries.entries()) {
      yield `${index > 0 ? ',' : ''}\n${indent}${indent}${JSON.stringify(tensor.name)}: ${JSON.stringify(shard)}`;
    }
    yield `${entries.length > 0 ? `\n${indent}` : ''}}\n}${ending}`;
  }
  return writePieces(pieces(), Buffer.alloc(sizeOfPieces(pieces())));
}
