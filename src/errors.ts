/** Every error code, with the exit code that the command line gives it. Codes are a contract: add, never rename. */
const EXIT_CODES = {
  usage: 2,
  'not-found': 2,
  'access-denied': 2,
  'unknown-format': 2,
  'ambiguous-source': 2,
  'lfs-pointer': 2,
  truncated: 2,
  'bad-header': 2,
  'bad-json': 2,
  'bad-index': 2,
  'missing-shard': 2,
  'index-mismatch': 2,
  'limit-exceeded': 2,
  'bad-config': 2,
  'bad-tokenizer': 2,
  'bad-recipe': 2,
  'bad-map': 2,
  'bad-adapter': 2,
  'bad-pickle': 2,
  'bad-imatrix': 2,
  'bad-receipt': 2,
  'imatrix-required': 2,
  'unknown-pre-tokenizer': 2,
  'unknown-architecture': 2,
  'missing-tensor': 2,
  'unexpected-tensor': 2,
  'bad-shape': 2,
  'bad-quantization': 2,
  'name-too-long': 2,
  unsupported: 2,
  'type-fallback': 2,
  requantize: 2,
  'budget-too-small': 2,
  'non-finite': 2,
  overflow: 2,
  'destination-exists': 2,
  'destination-is-source': 2,
  'destination-busy': 2,
  'parts-missing': 2,
  'parts-mismatch': 2,
  'parts-damaged': 2,
  'llama-cpp-missing': 2,
  'disk-full': 3,
  'io-failed': 3,
  'network-failed': 3,
  'source-changed': 3,
  'slurm-failed': 3,
  'llama-cpp-failed': 3,
  interrupted: 130,
} as const;

export type ErrorCode = keyof typeof EXIT_CODES;

/** A failure that the user can act on: its message names the file or tensor, the cause and the remedy. */
export class WeightsmithError extends Error {
  override readonly name = 'WeightsmithError';
  readonly code: ErrorCode;
  readonly exitCode: number;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
    this.exitCode = EXIT_CODES[code];
  }
}

/** Something that the user should know, but that does not stop the job. */
export interface Warning {
  readonly code: string;
  readonly message: string;
}

export function warningIf(condition: unknown, code: string, message: string): Warning[] {
  return condition ? [{ code, message }] : [];
}

export function interrupted(): WeightsmithError {
  return new WeightsmithError('interrupted', 'Interrupted. Nothing was written under its final name.');
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw interrupted();
}

/** Whether the request or its input is to blame, and not the disk, the network or an interruption. */
export function isRefusal(error: unknown): error is WeightsmithError {
  return error instanceof WeightsmithError && error.exitCode === 2;
}

/** Gives a fault of the input as a value. */
export function orFault<Result>(action: () => Result): Result | WeightsmithError {
  try {
    return action();
  } catch (error) {
    if (error instanceof WeightsmithError) return error;
    throw error;
  }
}

export function unlessFault<Result>(action: () => Result): Result | undefined {
  const result = orFault(action);
  return result instanceof WeightsmithError ? undefined : result;
}
