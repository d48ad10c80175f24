import type { Warning } from '../../errors.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';

export interface Grouping {
  /** Made by `packedWeight`. Each replaces its parts. */
  readonly weights: readonly Weight[];
  readonly warnings?: readonly Warning[];
}

/**
 * Finds the weights of one `quant_method` among the stored tensors. `quantization` is that section of `config`.
 * It throws `unsupported` for a variant that is not decoded, and `bad-quantization` for parts that do not fit together.
 */
export type QuantizationMethod = (
  stored: ReadonlyMap<string, Weight>,
  quantization: Config,
  config: Config,
) => Grouping | Promise<Grouping>;
