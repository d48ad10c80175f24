type RowScaler<Rest extends number[]> = (
  codes: number,
  scales: number,
  zeros: number,
  destination: number,
  columns: number,
  ...rest: Rest
) => void;

/** See kernels/published/. */
export interface PublishedExports {
  spread_codes(source: number, stride: number, destination: number, rows: number, columns: number, bits: number): void;
  pick_nibbles(words: number, shift: number, destination: number, count: number): void;
  make_unsigned(codes: number, count: number): void;
  join_mxfp4(codes: number, exponents: number, destination: number, blocks: number): void;
  readonly row_to_grid: RowScaler<[group: number]>;
  readonly row_to_floats: RowScaler<[group: number, levels: number, factor: number]>;
  readonly reordered_row_to_floats: RowScaler<[groups: number]>;
}
