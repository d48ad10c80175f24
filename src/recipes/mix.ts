import { type GgufMetadata, metadataNumber, metadataString } from '../containers/gguf/values.js';
import type { TensorInfo } from '../containers/stored-tensor.js';
import { encodingOf, rowLength } from '../encodings/registry.js';
import { compareBytewise } from '../text/order.js';
import type { ModelTraits, Place, Preset } from './presets.js';

type Category = 'head' | 'embedding' | 'value' | 'key' | 'attention-output' | 'down' | 'other';

function categoryOf(name: string): Category {
  if (name === 'output.weight') return 'head';
  if (name === 'token_embd.weight' || name === 'per_layer_token_embd.weight') return 'embedding';
  if (/attn_(qkv|kv_b|v)\.weight/.test(name)) return 'value';
  if (name.includes('attn_k.weight')) return 'key';
  if (name.includes('attn_output.weight')) return 'attention-output';
  return name.includes('ffn_down') ? 'down' : 'other';
}

export const isHead = ({ name }: TensorInfo): boolean => categoryOf(name) === 'head';
export const isEmbedding = ({ name }: TensorInfo): boolean => categoryOf(name) === 'embedding';

/** -1 for a tensor outside the layers. */
export function layerOf(name: string): number {
  return Number(/^blk\.(\d+)/.exec(name)?.[1] ?? -1);
}

/** The order in which llama-quantize decides and writes tensors. */
export function inLoaderOrder(a: TensorInfo, b: TensorInfo): number {
  return layerOf(a.name) - layerOf(b.name) || compareBytewise(a.name, b.name);
}

export function modelTraits(metadata: GgufMetadata, hasImportance: boolean): ModelTraits {
  const architecture = metadataString(metadata, 'general.architecture') ?? '';
  const setting = (key: string): number | undefined => metadataNumber(metadata, `${architecture}.${key}`);
  const heads = setting('attention.head_count') ?? 0;
  const keyHeads = setting('attention.head_count_kv') ?? heads;
  return {
    architecture,
    layers: setting('block_count') ?? 0,
    queriesPerKey: keyHeads === 0 ? 0 : Math.floor(heads / keyHeads),
    experts: setting('expert_count') ?? 0,
    hasImportance,
  };
}

/** llama.cpp tells a 70B model by its depth alone, and gives its narrow value matrices more bits. */
function countsAs70B({ architecture, layers, queriesPerKey }: ModelTraits): boolean {
  if (architecture === 'llama' || architecture === 'llama-embed') return layers === 80 && queriesPerKey !== 1;
  if (architecture === 'jais2') return layers === 68;
  return layers === 80 && ['qwen2', 'deci', 'olmo'].includes(architecture);
}

/** A quantized preset applied to one model. It counts the tensors that it is asked about, so ask in loader order. */
export class Mix {
  readonly #preset: Preset;
  readonly #model: ModelTraits;
  readonly #valueCount: number;
  readonly #hasOwnHead: boolean;
  #valuesSeen = 0;
  #downsSeen = 0;

  constructor(preset: Preset, model: ModelTraits, tensors: readonly TensorInfo[]) {
    const categories = tensors.map((tensor) => categoryOf(tensor.name));
    this.#preset = preset;
    this.#model = model;
    this.#valueCount = categories.filter((category) => category === 'value').length;
    this.#hasOwnHead = categories.includes('head');
  }

  /** The type for a quantizable tensor, before any fallback for its row length. */
  next(tensor: TensorInfo): string {
    const { base, onlyExperts } = this.#preset;
    if (onlyExperts) return (tensor.shape.at(-3) ?? 1) > 1 ? base : 'Q8_0';
    return this.servesAsHead(tensor) ? this.#head(tensor) : (this.#upgrade(tensor) ?? base);
  }

  servesAsHead(tensor: TensorInfo): boolean {
    return isHead(tensor) || (isEmbedding(tensor) && !this.#hasOwnHead);
  }

  #upgrade(tensor: TensorInfo): string | undefined {
    switch (categoryOf(tensor.name)) {
      case 'value':
        return this.#value({ index: this.#valuesSeen++, count: this.#valueCount });
      case 'key':
        return this.#model.experts === 8 ? 'Q8_0' : undefined;
      case 'attention-output':
        return this.#attentionOutput(tensor);
      case 'down':
        return this.#down(tensor);
      default:
        return undefined;
    }
  }

  #head({ shape }: TensorInfo): string {
    const { base } = this.#preset;
    const fitsBase = rowLength(shape) % encodingOf(base).blockValues === 0;
    return base === 'Q8_0' || !fitsBase || this.#model.architecture === 'falcon' ? 'Q8_0' : 'Q6_K';
  }

  #value(place: Place): string {
    if (this.#model.experts === 8) return 'Q8_0';
    const type = this.#preset.attentionValue?.(place, this.#model) ?? this.#preset.base;
    return countsAs70B(this.#model) && (type === 'Q3_K' || type === 'Q4_K') ? 'Q5_K' : type;
  }

  #attentionOutput({ name }: TensorInfo): string | undefined {
    const { experts, architecture, layers } = this.#model;
    if (experts === 8 && architecture !== 'falcon') return this.#preset.favoursEightExperts ? 'Q5_K' : undefined;
    return this.#preset.attentionOutput?.({ index: layerOf(name), count: layers }, this.#model);
  }

  #down({ name }: TensorInfo): string | undefined {
    const seen = this.#downsSeen++;
    // With experts a layer may have several, so counting them would lose the place.
    const index = this.#model.experts > 1 ? layerOf(name) : seen;
    return this.#preset.feedForwardDown?.({ index, count: this.#model.layers }, this.#model);
  }
}
