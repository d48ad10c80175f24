// The allow-list: the types, storages and calls by which torch.save describes a tensor, and what each of them means.
import type { Source } from '../../io/source.js';
import { byteLength, encodingOf, valueCount } from '../../tensor/encoding.js';
import type { StoredTensor } from '../../tensor/weight.js';
import { formatShape } from '../../text/phrases.js';
import { badHeader, checkAxes, isSizeList } from '../stored-tensor.js';
import { badPickle, unsupported } from './instructions.js';
import { type Call, entriesOf, isKind, type Reference, type Value } from './pickle.js';

interface TorchType {
  /** Without `torch.`. */
  readonly name: string;
  /** Of one element. */
  readonly bytes: number;
  /** Its name in safetensors, where it has one. */
  readonly dtype: string | undefined;
}

type Row = readonly [name: string, bytes: number, dtype: string | undefined, storageClass?: string];

/** The older types each have a storage class. The newer ones lie in an untyped storage. */
const ROWS: readonly Row[] = [
  ['float64', 8, 'F64', 'DoubleStorage'],
  ['float32', 4, 'F32', 'FloatStorage'],
  ['float16', 2, 'F16', 'HalfStorage'],
  ['bfloat16', 2, 'BF16', 'BFloat16Storage'],
  ['int64', 8, 'I64', 'LongStorage'],
  ['int32', 4, 'I32', 'IntStorage'],
  ['int16', 2, 'I16', 'ShortStorage'],
  ['int8', 1, 'I8', 'CharStorage'],
  ['uint8', 1, 'U8', 'ByteStorage'],
  ['uint8', 1, 'U8', 'storage.UntypedStorage'],
  ['bool', 1, 'BOOL', 'BoolStorage'],
  ['complex64', 8, 'C64', 'ComplexFloatStorage'],
  ['uint64', 8, 'U64'],
  ['uint32', 4, 'U32'],
  ['uint16', 2, 'U16'],
  ['float8_e5m2', 1, 'F8_E5M2'],
  ['float8_e4m3fn', 1, 'F8_E4M3'],
  ['float8_e5m2fnuz', 1, 'F8_E5M2FNUZ'],
  ['float8_e4m3fnuz', 1, 'F8_E4M3FNUZ'],
  ['float8_e8m0fnu', 1, 'F8_E8M0'],
  ['float4_e2m1fn_x2', 1, 'F4'],
  // Their tensors are not read, but their sizes place the other storages of a legacy file.
  ['complex128', 16, undefined, 'ComplexDoubleStorage'],
  ['qint8', 1, undefined, 'QInt8Storage'],
  ['qint32', 4, undefined, 'QInt32Storage'],
  ['quint8', 1, undefined, 'QUInt8Storage'],
  ['quint4x2', 1, undefined, 'QUInt4x2Storage'],
  ['quint2x4', 1, undefined, 'QUInt2x4Storage'],
];

/** By the full name of the dtype, and of the storage class. */
const TORCH_TYPES: ReadonlyMap<string, TorchType> = new Map(
  ROWS.flatMap(([name, bytes, dtype, storageClass]) =>
    (storageClass ? [name, storageClass] : [name]).map((key) => [`torch.${key}`, { name, bytes, dtype }] as const),
  ),
);

/** Consecutive elements in the file, which any number of tensors may view. */
export interface Storage {
  readonly key: string;
  readonly type: TorchType;
  readonly elements: number;
  /** Early releases could save a storage that lies within another. This is where it begins in the whole. */
  readonly firstElement: number;
}

export interface ByteRange {
  readonly offset: number;
  readonly bytes: number;
}

/** What the zip format and the legacy one both come down to. */
export interface Archive {
  readonly root: Value;
  /** Finds storages by their keys. One that the file lacks is left out. */
  locate(keys: ReadonlySet<string>): Promise<ReadonlyMap<string, ByteRange>>;
}

const MAX_KEY_CHARACTERS = 100;

/** Reads `('storage', class, key, device, elements[, slice])`. Other references, to a module's source, give undefined. */
export function storageOf(source: Source, { id }: Reference): Storage | undefined {
  if (!Array.isArray(id) || id[0] !== 'storage') return undefined;
  const [, storageClass, key, , elements, slice] = id;
  const sizes = [elements, Array.isArray(slice) ? slice[1] : 0];
  const hasKey = typeof key === 'string' && key.length <= MAX_KEY_CHARACTERS;
  if (!isKind(storageClass, 'name') || !hasKey || !isSizeList(sizes)) {
    throw badPickle(source, 'a storage lacks its class, its key or its size');
  }
  const type = TORCH_TYPES.get(storageClass.name);
  if (!type) throw unsupported(source, `has a storage of the unknown class ${storageClass.name}`);
  return { key, type, elements: sizes[0] as number, firstElement: sizes[1] as number };
}

/** Each takes a storage, an offset, a shape and strides first. These are the places of its later arguments. */
const REBUILDERS: ReadonlyMap<string, { dtypeAt?: number; flagsAt?: number }> = new Map([
  ['torch._utils._rebuild_tensor', {}],
  ['torch._utils._rebuild_tensor_v2', { flagsAt: 6 }],
  ['torch._utils._rebuild_tensor_v3', { dtypeAt: 6, flagsAt: 7 }],
]);
/** Each takes its tensor first. */
const PARAMETERS = new Set([
  'torch._utils._rebuild_parameter',
  'torch._utils._rebuild_parameter_with_state',
  'torch.nn.parameter.Parameter',
]);
/** Takes a rebuilder, a class and the rebuilder's arguments. It is how a tensor with attributes is saved. */
const WITH_CLASS = new Set(['torch._tensor._rebuild_from_type', 'torch._tensor._rebuild_from_type_v2']);
const PLAIN_CLASSES = new Set(['torch.Tensor', 'torch.nn.parameter.Parameter']);
const UNREAD_KINDS: ReadonlyMap<string, string> = new Map([
  ['torch._utils._rebuild_sparse_tensor', 'sparse'],
  ['torch._utils._rebuild_qtensor', 'quantized by PyTorch'],
  ['torch._utils._rebuild_nested_tensor', 'nested'],
  ['torch._utils._rebuild_meta_tensor_no_storage', 'on the meta device, without values'],
]);

/** A tensor's place within a storage. */
export interface StorageView {
  readonly storageKey: string;
  readonly dtype: string;
  readonly shape: readonly number[];
  /** Undefined where the values lie in row-major order without gaps. */
  readonly strides: readonly number[] | undefined;
  /** From the storage's start to the first value, and to the end of the last. */
  readonly start: number;
  readonly end: number;
}

/** A tensor that cannot be read. */
interface UnreadTensor {
  readonly unread: string;
}

/** The stride along an axis of one value means nothing, and PyTorch leaves any number there. */
function isDense(shape: readonly number[], strides: readonly number[]): boolean {
  const inPlace = (size: number, axis: number): boolean =>
    size === 1 || strides[axis] === valueCount(shape.slice(axis + 1));
  return shape.includes(0) || shape.every(inPlace);
}

/** PyTorch can leave a conjugation or a negation pending, so the stored values are not the tensor's. */
function hasPendingStep(flags: Value | undefined): boolean {
  return isKind(flags, 'dictionary') && (flags.items.length > 4 || [...entriesOf(flags).values()].includes(true));
}

function rebuild(source: Source, name: string, { name: rebuilder, args }: Call): StorageView | UnreadTensor {
  const places = REBUILDERS.get(rebuilder);
  if (!places) return { unread: UNREAD_KINDS.get(rebuilder) ?? rebuilder };
  const [reference, offset, shape, strides] = args;
  if (Array.isArray(shape)) checkAxes(source, name, shape.length);
  const storage = isKind(reference, 'reference') ? storageOf(source, reference) : undefined;
  const hasOffset = typeof offset === 'number' && isSizeList([offset]);
  if (!storage || !hasOffset || !isSizeList(shape) || !isSizeList(strides) || strides.length !== shape.length) {
    throw badPickle(source, `tensor ${name} needs a storage, an offset, and a size and a stride for each axis`);
  }
  const declared = places.dtypeAt === undefined ? undefined : args[places.dtypeAt];
  if (places.dtypeAt !== undefined && !isKind(declared, 'name')) throw badPickle(source, `tensor ${name} has no dtype`);
  const typeName = isKind(declared, 'name') ? declared.name : `torch.${storage.type.name}`;
  const type = TORCH_TYPES.get(typeName);
  if (!type?.dtype) return { unread: typeName };
  if (places.flagsAt !== undefined && hasPendingStep(args[places.flagsAt]))
    return { unread: 'a conjugate or negated view' };

  const dense = isDense(shape, strides);
  // PyTorch counts F4 in pairs, and safetensors in values.
  const { blockValues } = encodingOf(type.dtype);
  if (blockValues > 1 && (!dense || shape.length === 0)) return { unread: `a view of ${typeName}` };
  const start = storage.firstElement * storage.type.bytes + offset * type.bytes;
  const lastElement = shape.reduce((sum, size, axis) => sum + (size - 1) * (strides[axis] as number), 0);
  return {
    storageKey: storage.key,
    dtype: type.dtype,
    shape: shape.map((size, axis) => (axis === shape.length - 1 ? size * blockValues : size)),
    strides: dense ? undefined : strides.map((stride, axis) => (shape[axis] === 1 ? 0 : stride)),
    ...(shape.includes(0) ? { start: 0, end: 0 } : { start, end: start + (lastElement + 1) * type.bytes }),
  };
}

/** Undefined for a call that makes no tensor. */
export function tensorOf(source: Source, name: string, call: Call): StorageView | UnreadTensor | undefined {
  const [data] = call.args;
  const inner = PARAMETERS.has(call.name) && isKind(data, 'call') ? data : call;
  if (!WITH_CLASS.has(inner.name)) {
    return inner !== call || inner.name.startsWith('torch._utils._rebuild_') ? rebuild(source, name, inner) : undefined;
  }
  const [rebuilder, tensorClass, args] = inner.args;
  if (!isKind(rebuilder, 'name') || !isKind(tensorClass, 'name') || !Array.isArray(args)) {
    throw badPickle(source, `tensor ${name} needs a function, a class and arguments`);
  }
  if (!PLAIN_CLASSES.has(tensorClass.name)) return { unread: tensorClass.name };
  return rebuild(source, name, { kind: 'call', name: rebuilder.name, args });
}

export function placeTensor(source: Source, name: string, view: StorageView, storage?: ByteRange): StoredTensor {
  const { storageKey, dtype, shape, strides, start, end } = view;
  if (!storage) throw badHeader(source, `it lacks storage ${storageKey}, which holds tensor ${name}`);
  if (end > storage.bytes) {
    const found = `tensor ${name}, ${dtype} ${formatShape(shape)}, reaches byte ${end} of a storage of ${storage.bytes}`;
    throw badHeader(source, found);
  }
  const bytes = shape.includes(0) ? 0 : byteLength(dtype, valueCount(shape));
  return { name, dtype, shape, offset: storage.offset + start, bytes, ...(strides && { strides }) };
}
