// What kernels/index.ts exports.

type RowScaler<Rest extends number[]> = (
  codes: number,
  scales: number,
  zeros: number,
  destination: number,
  columns: number,
  ...rest: Rest
) => void;

/** See kernels/published/. */
export interface PrequantizedExports {
  spread_codes(source: number, stride: number, destination: number, rows: number, columns: number, bits: number): void;
  pick_nibbles(words: number, shift: number, destination: number, count: number): void;
  make_unsigned(codes: number, count: number): void;
  join_mxfp4(codes: number, exponents: number, destination: number, blocks: number): void;
  readonly row_to_grid: RowScaler<[group: number]>;
  readonly row_to_floats: RowScaler<[group: number, levels: number, factor: number]>;
  readonly reordered_row_to_floats: RowScaler<[groups: number]>;
}

type Encoder = (
  source: number,
  destination: number,
  rows: number,
  columns: number,
  importance: number,
) => number | undefined;
type Decoder = (source: number, destination: number, count: number) => void;

type GgmlRepacker = (source: number, destination: number, count: number, bits: number, hasMinimum: boolean) => void;
type AffineRepacker = (source: number, destination: number, count: number, ...grid: [number, number, number]) => void;

/** See kernels/repack.ts. */
export type RepackingExports = Readonly<
  Record<'ggml_to_grid' | 'grid_to_ggml', GgmlRepacker> &
    Record<'affine_to_grid' | 'grid_to_affine', AffineRepacker> &
    Record<'mxfp4_to_mlx', Decoder>
>;

export interface KernelExports extends RepackingExports, PrequantizedExports {
  readonly [encoder: `encode_${string}`]: Encoder | undefined;
  readonly [decoder: `decode_${string}`]: Decoder | undefined;
  readonly memory: WebAssembly.Memory;
  readonly affine_encode: Encoder;
  readonly affine_decode: Decoder;
  affine_select(bits: number, group: number, floatType: number, mlxArithmetic: boolean): void;
  readonly book_encode: Encoder;
  readonly book_decode: Decoder;
  book_decode_apart(codes: number, scales: number, block: number, destination: number, count: number): void;
  book_address(): number;
  book_select(): void;
  free_memory_start(): number;
  copy_strided(from: number, fromStep: number, to: number, toStep: number, bytes: number, count: number): void;
  clamp(values: number, count: number, limit: number): void;
  /** Gives the address of the results. */
  count_cast(before: number, after: number, count: number): number;
  /** Gives the address of the results. */
  compare(a: number, b: number, count: number): number;
  squared_ranges(source: number, count: number, block: number, isSymmetric: boolean): number;
  largest_magnitude(source: number, count: number): number;
  /** Gives the address of the results. */
  measure(source: number, count: number): number;
  transpose(source: number, stride: number, destination: number, rows: number, columns: number): void;
  multiply_low_rank(...addressesStrideAndSizes: number[]): void;
  scale_values(values: number, count: number, factor: number): void;
  add_values(values: number, addends: number, count: number): void;
  pow(base: number, exponent: number): number;
  exp(power: number): number;
  log(value: number): number;
}
