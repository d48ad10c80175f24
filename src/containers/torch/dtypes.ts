export interface TorchType {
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
export const TORCH_TYPES: ReadonlyMap<string, TorchType> = new Map(
  ROWS.flatMap(([name, bytes, dtype, storageClass]) =>
    (storageClass ? [name, storageClass] : [name]).map((key) => [`torch.${key}`, { name, bytes, dtype }] as const),
  ),
);
