// What the readers and writers of all containers share: limits, the errors of a damaged file, and layouts.
import { WeightsmithError } from '../errors.js';
import { extended } from '../extended.js';
import type { Source } from '../io/source.js';
import { byteLength, unknownTypeId, valueCount } from '../tensor/encoding.js';
import type { StoredTensor, TensorInfo } from '../tensor/weight.js';
import { limitExceeded } from '../text/limits.js';
import { groupDigits } from '../text/phrases.js';

/** A file laid out from its tensors' sizes alone. Each tensor keeps whatever else it was given with. */
export interface Layout<Tensor extends TensorInfo> {
  readonly header: Uint8Array;
  readonly tensors: readonly (Tensor & StoredTensor)[];
  readonly bytes: number;
}

/** The safetensors library's own limit, and ten times the largest GGUF vocabulary. */
export const MAX_HEADER_BYTES = 100_000_000;

/** In a file, and in a model. Mixtures of a trillion parameters have about 210,000. */
export const MAX_TENSORS = 1_000_000;
/** In a model. It is what GGUF's count of shards can hold. */
export const MAX_FILES = 65_535;
export const MAX_AXES = 32;
export const MAX_NAME_CHARACTERS = 4096;

export function tooManyTensors(location: string): WeightsmithError {
  return limitExceeded(location, MAX_TENSORS, 'tensors', 'If it is sound, work on some of its tensors at a time.');
}

export function checkName(source: Source, name: string): void {
  if (name.length <= MAX_NAME_CHARACTERS) return;
  throw limitExceeded(source.location, MAX_NAME_CHARACTERS, `characters in a name, at ${name.slice(0, 40)}…`);
}

export function checkAxes(source: Source, name: string, axes: number, limit = MAX_AXES): void {
  if (axes > limit) throw limitExceeded(source.location, limit, `axes, in tensor ${name}`);
}

export function badHeader(source: Source, fault: string): WeightsmithError {
  return new WeightsmithError('bad-header', `${source.location} is damaged: ${fault}. Download or export it again.`);
}

export function truncated(source: Source, needed: number, place: string): WeightsmithError {
  const sizes = `it has ${groupDigits(source.size)} bytes and needs at least ${groupDigits(needed)}`;
  const message = `${source.location} is truncated in ${place}: ${sizes}. Download or copy it again.`;
  return new WeightsmithError('truncated', message);
}

export function headerTooLarge(source: Source): WeightsmithError {
  const limit = `${groupDigits(MAX_HEADER_BYTES)} bytes`;
  const message = `${source.location} declares a header above the limit of ${limit}. It is probably damaged.`;
  return new WeightsmithError('limit-exceeded', message);
}

/** `tensors` are in file order. */
export function checkNotTruncated(source: Source, tensors: readonly StoredTensor[]): void {
  const end = (tensor: StoredTensor): number => tensor.offset + tensor.bytes;
  const cut = tensors.find((tensor) => end(tensor) > source.size);
  const last = tensors.at(-1);
  if (cut && last) throw truncated(source, end(last), `tensor ${cut.name}`);
}

export function inFileOrder(a: StoredTensor, b: StoredTensor): number {
  return a.offset - b.offset || a.bytes - b.bytes;
}

export function alignUp(offset: number, alignment: number): number {
  return Math.ceil(offset / alignment) * alignment;
}

export function isSizeList(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((size) => Number.isSafeInteger(size) && size >= 0);
}

/** As in `00001-of-00004`. `shard` counts from zero. */
export function shardNumbering(shard: number, shards: number): string {
  return [shard + 1, shards].map((number) => String(number).padStart(5, '0')).join('-of-');
}

/** The size of an unknown type does not follow from its shape, so such a tensor brings that of its source. */
export function sizeOf({ dtype, shape, bytes }: TensorInfo & Partial<StoredTensor>): number {
  return unknownTypeId(dtype) === undefined ? byteLength(dtype, valueCount(shape)) : (bytes as number);
}

/** Places tensors one after another from `start` on, each on a multiple of `alignment`. Nothing follows the last. */
export function placeInOrder<Tensor extends TensorInfo>(
  tensors: readonly Tensor[],
  alignment = 1,
  start = 0,
): Layout<Tensor> {
  let end = start;
  const placed = tensors.map((tensor) => {
    const offset = alignUp(end, alignment);
    const bytes = sizeOf(tensor);
    end = offset + bytes;
    return extended(tensor, { offset, bytes });
  });
  return { header: new Uint8Array(), tensors: placed, bytes: end };
}

/** Moves placed tensors behind a header, which is padded to `alignment` as their end is. */
export function behindHeader<Tensor extends TensorInfo>(
  header: Uint8Array,
  data: Layout<Tensor>,
  alignment = 1,
): Layout<Tensor> {
  const start = alignUp(header.length, alignment);
  const tensors = data.tensors.map((tensor) => ({ ...tensor, offset: start + tensor.offset }));
  return { header, tensors, bytes: start + alignUp(data.bytes, alignment) };
}
