// The module's imports, which src/kernels/kernels.ts provides. Each hands a request in this module's memory to the
// searches of native/, and gives false if this processor or installation has none.

/** Takes the `Request` of ggml/search/index.ts. */
export declare function scales(request: usize): bool;

/** Takes the `LatticeRequest` of ggml/lattice/odd-levels.ts. */
export declare function lattice(request: usize): bool;
