/** PyTorch's names for the float types, by ours. */
export const TORCH_DTYPES: ReadonlyMap<string, string> = new Map(
  Object.entries({ F64: 'float64', F32: 'float32', F16: 'float16', BF16: 'bfloat16' }),
);

export function floatTypeNamed(torchName: unknown): string | undefined {
  return [...TORCH_DTYPES].find(([, name]) => name === torchName)?.[0];
}
