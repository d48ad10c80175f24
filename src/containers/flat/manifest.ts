// flash-moe's weights: model_weights.bin holds the tensors without a header, and model_weights.json says where.

import { readWhole, type Source } from '../../io/source.js';
import { byteLength, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor, TensorInfo } from '../../tensor/weight.js';
import { isJsonObject, type JsonObject, parseJsonObject } from '../../text/json.js';
import { formatDocument } from '../../text/json-document.js';
import {
  alignUp,
  badHeader,
  checkAxes,
  checkName,
  checkNotTruncated,
  inFileOrder,
  isSizeList,
  type Layout,
} from '../stored-tensor.js';

export const MANIFEST_NAME = 'model_weights.json';
export const TOKENIZER_NAME = 'tokenizer.bin';
export const VOCABULARY_NAME = 'vocab.bin';
export const BLOB_NAME = 'model_weights.bin';

/** Metal's buffers ask for it. */
const ALIGNMENT = 64;
const DTYPES = ['U32', 'BF16', 'F16', 'F32'];

interface Manifest {
  readonly tensors: readonly StoredTensor[];
  readonly config: JsonObject;
}

/** Places the tensors in the order given. Nothing follows the last. */
export function blobLayout<Tensor extends TensorInfo>(tensors: readonly Tensor[]): Layout<Tensor> {
  let end = 0;
  const placed = tensors.map((tensor) => {
    const offset = alignUp(end, ALIGNMENT);
    const bytes = byteLength(tensor.dtype, valueCount(tensor.shape));
    end = offset + bytes;
    return { ...tensor, offset, bytes };
  });
  return { header: new Uint8Array(), tensors: placed, bytes: end };
}

export function manifestText(model: string, { tensors, config }: Manifest): string {
  const entries = tensors.map(
    ({ name, offset, bytes, shape, dtype }) => [name, { offset, size: bytes, shape, dtype }] as const,
  );
  return formatDocument({ model, num_tensors: tensors.length, tensors: new Map(entries), config }, { indent: 2 });
}

function parseTensor(source: Source, name: string, entry: unknown): StoredTensor {
  checkName(source, name);
  const { offset, size, shape, dtype } = isJsonObject(entry) ? entry : ({} as JsonObject);
  const isTyped = typeof dtype === 'string' && DTYPES.includes(dtype) && isSizeList(shape);
  if (
    isTyped &&
    typeof offset === 'number' &&
    isSizeList([offset, size]) &&
    size === byteLength(dtype, valueCount(shape))
  ) {
    checkAxes(source, name, shape.length);
    return { name, dtype, shape, offset, bytes: size };
  }
  throw badHeader(
    source,
    `tensor ${name} needs an offset, a shape, one of ${DTYPES.join(', ')}, and the size that those give`,
  );
}

export async function readManifest(source: Source, blob: Source): Promise<Manifest> {
  const { tensors: entries, config } = parseJsonObject(await readWhole(source), source.location);
  if (!isJsonObject(entries) || !isJsonObject(config))
    throw badHeader(source, 'it needs the objects "tensors" and "config"');
  const tensors = Object.entries(entries)
    .map(([name, entry]) => parseTensor(source, name, entry))
    .sort(inFileOrder);
  let end = 0;
  for (const { name, offset, bytes } of tensors) {
    if (offset < end) throw badHeader(source, `tensor ${name} overlaps the one before it`);
    end = offset + bytes;
  }
  checkNotTruncated(blob, tensors);
  return { tensors, config };
}
