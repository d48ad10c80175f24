import { WeightsmithError } from '../../errors.js';
import { readRange, type Source } from '../../io/source.js';
import { byteLength, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { isJsonObject, type JsonObject } from '../../text/json.js';
import { checkJsonLimits } from '../../text/json-limits.js';
import { formatShape } from '../../text/phrases.js';
import {
  badHeader,
  checkAxes,
  checkName,
  checkNotTruncated,
  headerTooLarge,
  inFileOrder,
  isSizeList,
  MAX_HEADER_BYTES,
  MAX_TENSORS,
  tooManyTensors,
  truncated,
} from '../stored-tensor.js';
import { LENGTH_BYTES, METADATA_KEY, SAFETENSORS_DTYPES, type SafetensorsMetadata } from './format.js';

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

function parseTensor(source: Source, name: string, entry: unknown, dataStart: number): StoredTensor {
  checkName(source, name);
  const { dtype, shape, data_offsets: offsets } = isJsonObject(entry) ? entry : ({} as JsonObject);
  const [begin, end] = isSizeList(offsets) && offsets.length === 2 ? offsets : [];
  if (typeof dtype !== 'string' || !isSizeList(shape) || begin === undefined || end === undefined) {
    throw badHeader(source, `tensor ${name} needs a dtype, a shape and two data_offsets, in whole numbers`);
  }
  checkAxes(source, name, shape.length);
  if (!SAFETENSORS_DTYPES.includes(dtype)) {
    const known = `The format has ${SAFETENSORS_DTYPES.join(', ')}.`;
    throw new WeightsmithError(
      'unsupported',
      `${source.location}: tensor ${name} has the unknown dtype ${dtype}. ${known}`,
    );
  }
  const bytes = byteLength(dtype, valueCount(shape));
  if (end - begin !== bytes) {
    throw badHeader(
      source,
      `tensor ${name} has ${end - begin} bytes, but ${dtype} ${formatShape(shape)} takes ${bytes}`,
    );
  }
  return { name, dtype, shape, offset: dataStart + begin, bytes };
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
      throw badHeader(
        source,
        `${tensor.offset - end} bytes before tensor ${tensor.name} belong to no tensor, or a name is used twice`,
      );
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
  const tensors = Object.entries(header)
    .filter(([name]) => name !== METADATA_KEY)
    .map(([name, entry]) => parseTensor(source, name, entry, dataStart))
    .sort(inFileOrder);
  checkTensorsFillFile(source, tensors, dataStart);
  return { tensors, metadata: parseMetadata(source, header[METADATA_KEY]) };
}
