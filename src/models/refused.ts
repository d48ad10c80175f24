// Families that people ask for, and that are refused by name because no conversion of them can be run and checked.

interface RefusedFamily {
  readonly label: string;
  readonly modelTypes: readonly string[];
  /** None where llama.cpp lacks it. */
  readonly gguf: readonly string[];
  readonly reason: string;
}

const NO_SMALL_MODEL = 'no model of it that is small enough to test with is at hand';

export const REFUSED_FAMILIES: readonly RefusedFamily[] = [
  {
    label: 'Gemma 3n',
    modelTypes: ['gemma3n', 'gemma3n_text'],
    gguf: ['gemma3n'],
    reason: 'llama.cpp and transformers compute it differently',
  },
  {
    label: 'LFM3',
    modelTypes: ['lfm3'],
    gguf: ['lfm3'],
    reason: 'the releases of transformers and llama.cpp that we test with do not both convert and run it',
  },
  {
    label: 'DeepSeek V4',
    modelTypes: ['deepseek_v4', 'deepseek_v41'],
    gguf: ['deepseek4', 'deepseek41'],
    reason: NO_SMALL_MODEL,
  },
  { label: 'Kimi K3', modelTypes: ['kimi_k3'], gguf: ['kimi-k3'], reason: NO_SMALL_MODEL },
  { label: 'MPNet', modelTypes: ['mpnet'], gguf: [], reason: 'llama.cpp has no model with its relative positions' },
  {
    label: 'nomic-bert MoE',
    modelTypes: [],
    gguf: ['nomic-bert-moe'],
    reason: 'transformers has no such model to check it with',
  },
];
