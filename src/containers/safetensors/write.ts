import { extended } from '../../extended.js';
import { byteLength, valueCount } from '../../tensor/encoding.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { compareBytewise } from '../../text/order.js';
import type { Layout } from '../stored-tensor.js';
import { LENGTH_BYTES, METADATA_KEY, SAFETENSORS_DTYPES, type SafetensorsMetadata } from './format.js';

function inLibraryOrder(a: TensorInfo, b: TensorInfo): number {
  return SAFETENSORS_DTYPES.indexOf(a.dtype) - SAFETENSORS_DTYPES.indexOf(b.dtype) || compareBytewise(a.name, b.name);
}

/** Built as text, because a JavaScript object would move keys that look like numbers to the front. */
function jsonObject(entries: readonly (readonly [key: string, json: string])[]): string {
  return `{${entries.map(([key, json]) => `${JSON.stringify(key)}:${json}`).join(',')}}`;
}

/** Lays a file out as the safetensors library does, but with the metadata keys sorted, or with the tensors as `given`. */
export function safetensorsHeader<Tensor extends TensorInfo>(
  metadata: SafetensorsMetadata,
  tensors: readonly Tensor[],
  order: 'library' | 'given' = 'library',
): Layout<Tensor> {
  const entries: [string, string][] = [];
  if (metadata.size > 0) {
    const keys = [...metadata.keys()].sort(compareBytewise);
    entries.push([METADATA_KEY, jsonObject(keys.map((key) => [key, JSON.stringify(metadata.get(key))]))]);
  }
  let dataBytes = 0;
  const placed = (order === 'given' ? tensors : tensors.toSorted(inLibraryOrder)).map((tensor) => {
    const { name, dtype, shape } = tensor;
    const offset = dataBytes;
    const bytes = byteLength(dtype, valueCount(shape));
    dataBytes += bytes;
    entries.push([name, JSON.stringify({ dtype, shape, data_offsets: [offset, dataBytes] })]);
    return extended(tensor, { offset, bytes });
  });

  const text = jsonObject(entries);
  const paddedLength = Math.ceil(Buffer.byteLength(text) / 8) * 8;
  const header = Buffer.alloc(LENGTH_BYTES + paddedLength, ' ');
  header.writeBigUInt64LE(BigInt(paddedLength));
  header.write(text, LENGTH_BYTES);
  return {
    header,
    tensors: placed.map((tensor) => ({ ...tensor, offset: header.length + tensor.offset })),
    bytes: header.length + dataBytes,
  };
}
