import { WeightsmithError } from '../../errors.js';
import { extended } from '../../extended.js';
import { byteLength, valueCount } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { alignUp, type Layout } from '../stored-tensor.js';
import { ALIGNMENT_KEY, DEFAULT_ALIGNMENT, GGML_TYPE_IDS, MAGIC, MAX_DIMENSIONS } from './format.js';
import { type GgufMetadata, metadataNumber, scalarValue, VALUE_TYPES } from './values.js';

const VERSION = 3;

const uint32 = (value: number): Uint8Array => scalarValue('uint32', value).bytes;
const uint64 = (value: number): Uint8Array => scalarValue('uint64', value).bytes;
const string = (value: string): Uint8Array => scalarValue('string', value).bytes;

function tensorInfo({ name, dtype, shape }: TensorInfo, offset: number): Uint8Array {
  const typeId = GGML_TYPE_IDS.get(dtype);
  if (typeId === undefined || shape.length > MAX_DIMENSIONS) {
    const found = typeId === undefined ? `is ${dtype}` : `has ${shape.length} dimensions`;
    throw new WeightsmithError(
      'unsupported',
      `Tensor ${name} ${found}, which GGUF cannot hold. Write safetensors instead.`,
    );
  }
  const sizes = shape.toReversed().map(uint64);
  return Buffer.concat([string(name), uint32(shape.length), ...sizes, uint32(typeId), uint64(offset)]);
}

/** Lays a file out with its tensors in the order given. Like llama.cpp, it pads the last tensor too. */
export function ggufHeader<Tensor extends TensorInfo>(
  metadata: GgufMetadata,
  tensors: readonly Tensor[],
): Layout<Tensor> {
  const alignment = metadataNumber(metadata, ALIGNMENT_KEY) ?? DEFAULT_ALIGNMENT;
  const pieces = [Buffer.from(MAGIC), uint32(VERSION), uint64(tensors.length), uint64(metadata.size)];
  for (const [key, value] of metadata) pieces.push(string(key), uint32(VALUE_TYPES.indexOf(value.type)), value.bytes);

  let dataBytes = 0;
  const placed = tensors.map((tensor) => {
    const offset = dataBytes;
    const bytes = byteLength(tensor.dtype, valueCount(tensor.shape));
    dataBytes += alignUp(bytes, alignment);
    pieces.push(tensorInfo(tensor, offset));
    return extended(tensor, { offset, bytes });
  });

  const header = Buffer.concat(pieces);
  const dataStart = alignUp(header.length, alignment);
  return {
    header,
    tensors: placed.map((tensor) => ({ ...tensor, offset: dataStart + tensor.offset })),
    bytes: dataStart + dataBytes,
  };
}
