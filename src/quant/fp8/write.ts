// A model in FP8 with a scale for each tile, as DeepSeek and Qwen publish theirs.

import type { TypedTensor } from '../../tensor/draft.js';
import { packedType } from '../../tensor/encoding.js';
import { expertsModuleOf, moduleOf, servedQuantizer } from '../shared/linear-layers.js';
import type { ModelToWrite, Quantizer } from '../shared/scheme.js';
import { BLOCK_STEM, TILE } from './tiles.js';

/** Transformers leaves such a matrix alone, and vLLM cannot share it between devices. */
function misfitOf(rows: number, columns: number): string | undefined {
  if (rows % TILE === 0 && columns % TILE === 0) return undefined;
  return `a matrix of ${rows} x ${columns} does not fit tiles of ${TILE} x ${TILE}, though it fits fp8`;
}

function configOf(floats: readonly TypedTensor[], quantized: readonly TypedTensor[]): object {
  // Transformers knows fused experts by their module, and vLLM by any one of them.
  const modules = floats.flatMap((tensor) => [expertsModuleOf(tensor) ?? [], moduleOf(tensor)].flat());
  const tied = quantized.some((tensor) => moduleOf(tensor).endsWith('lm_head')) ? [] : ['lm_head'];
  return {
    quant_method: 'fp8',
    fmt: 'e4m3',
    activation_scheme: 'dynamic',
    weight_block_size: [TILE, TILE],
    modules_to_not_convert: [...new Set([...modules, ...tied])],
  };
}

export function fp8Quantizer(model: ModelToWrite): Quantizer {
  const dtypeFor = (floatType: string): string => packedType(BLOCK_STEM, floatType);
  return servedQuantizer({ label: 'fp8-block', dtypeFor, misfitOf, config: configOf }, model);
}
