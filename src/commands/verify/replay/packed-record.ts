// A record as a replay holds it. The source's plan takes the memory that there is, so the tensors wait compressed.
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { OutputRecord, RecordedFile, RecordedTensor } from '../../../run/read-receipt.js';

type ListedTensor = Pick<RecordedTensor, 'name' | 'dtype' | 'shape' | 'xxh64'>;

export interface PackedFile extends Omit<RecordedFile, 'tensors'> {
  readonly tensors: PackedTensors;
}

/** Its receipts list only the first tensor of each file, which tells where the header ends. */
export interface PackedRecord extends Omit<OutputRecord, 'files'> {
  readonly files: readonly PackedFile[];
}

const BLOCK_TENSORS = 1024;

class PackedTensors {
  readonly #blocks: Uint8Array[] = [];

  constructor(tensors: readonly ListedTensor[]) {
    for (let start = 0; start < tensors.length; start += BLOCK_TENSORS) {
      const text = JSON.stringify(tensors.slice(start, start + BLOCK_TENSORS), ['name', 'dtype', 'shape', 'xxh64']);
      this.#blocks.push(deflateRawSync(text, { level: 1 }));
    }
  }

  *[Symbol.iterator](): Generator<ListedTensor> {
    for (const block of this.#blocks) yield* JSON.parse(inflateRawSync(block).toString()) as ListedTensor[];
  }
}

export function packedRecord(record: OutputRecord): PackedRecord {
  const files = record.files.map((file) => ({ ...file, tensors: new PackedTensors(file.tensors) }));
  const receipts = record.receipts.map((receipt) => ({
    ...receipt,
    files: receipt.files.map((file) => ({ ...file, tensors: file.tensors.slice(0, 1) })),
    previous: undefined,
  }));
  return { ...record, files, receipts };
}
