/** Every dtype of the format, in the order that the safetensors library stores them: widest first, so all stay aligned. */
export const SAFETENSORS_DTYPES: readonly string[] = [
  'U64',
  'I64',
  'F64',
  'C64',
  'F32',
  'U32',
  'I32',
  'BF16',
  'F16',
  'U16',
  'I16',
  'F8_E5M2FNUZ',
  'F8_E4M3FNUZ',
  'F8_E8M0',
  'F8_E4M3',
  'F8_E5M2',
  'I8',
  'U8',
  'F6_E3M2',
  'F6_E2M3',
  'F4',
  'BOOL',
];

/** The header's length comes first, as a 64-bit number. */
export const LENGTH_BYTES = 8;
export const METADATA_KEY = '__metadata__';

export type SafetensorsMetadata = ReadonlyMap<string, string>;
