// Applies a preset to a model as llama-quantize does, by each tensor's category and its place among the layers.

import { type GgufMetadata, metadataNumber, metadataString } from '../containers/gguf/values.js';
import { encodingOf, rowLength } from '../tensor/encoding.js';
import type { TensorInfo } from '../tensor/weight.js';
import { compareBytewise } from '../text/order.js';
import { keepsEightBits } from './exemptions.js';
import { hasEightExperts, isFalcon, type ModelTraits, type Place, type Preset } from './presets.js';

type Category =
  'head' | 'embedding' | 'query' | 'key' | 'value' | 'attention-output' | 'gate' | 'up' | 'down' | 'other';

export const PER_LAYER_EMBEDDING = 'per_layer_token_embd.weight';

function categoryOf(name: string): Category {
  if (name === 'output.weight') return 'head';
  if (name === 'token_embd.weight' || name === PER_LAYER_EMBEDDING) return 'embedding';
  if (/attn_(qkv|kv_b|v)\.weight/.test(name)) return 'value';
  if (name.includes('attn_k.weight')) return 'key';
  if (name.includes('attn_q.weight')) return 'query';
  if (name.includes('attn_output.weight')) return 'attention-output';
  if (name.includes('ffn_up')) return 'up';
  if (name.includes('ffn_gate')) return 'gate';
  return name.includes('ffn_down') ? 'down' : 'other';
}

/** A fused matrix that also holds the attention's gate goes by its other rows. */
function categoryIn({ followsB9222 }: ModelTraits, name: string): Category {
  return !followsB9222 && name.includes('attn_qkv_gate.weight') ? 'value' : categoryOf(name);
}

/** b9222 took any stack of matrices for experts, even the heads of latent attention. */
function holdsExperts({ name, shape }: TensorInfo, { followsB9222 }: ModelTraits): boolean {
  return followsB9222 ? (shape.at(-3) ?? 1) > 1 : /_(ch)?exps\./.test(name);
}

export const isHead = ({ name }: TensorInfo): boolean => categoryOf(name) === 'head';
export const isEmbedding = ({ name }: Pick<TensorInfo, 'name'>): boolean => categoryOf(name) === 'embedding';

/** -1 for a tensor outside the layers. */
export function layerOf(name: string): number {
  return Number(/^blk\.(\d+)/.exec(name)?.[1] ?? -1);
}

/** The order in which llama-quantize decides and writes tensors. */
export function inLoaderOrder(a: TensorInfo, b: TensorInfo): number {
  return layerOf(a.name) - layerOf(b.name) || compareBytewise(a.name, b.name);
}

/** llama.cpp's count of layers. It includes those that draft tokens, and a few architectures add to it as they load. */
function countedLayers(architecture: string, blocks: number, loops: number): number {
  if (architecture === 'nanbeige') return blocks * loops;
  return architecture === 'graniteswitch' ? blocks + 1 : blocks;
}

/** Where a key has a value for each layer, llama.cpp goes by the first, even if that layer has no attention. */
export function modelTraits(metadata: GgufMetadata, hasImportance: boolean, followsB9222 = false): ModelTraits {
  const architecture = metadataString(metadata, 'general.architecture') ?? '';
  const setting = (key: string): number | undefined => metadataNumber(metadata, `${architecture}.${key}`);
  const heads = setting('attention.head_count') ?? 0;
  const keyHeads = setting('attention.head_count_kv') ?? heads;
  const blocks = setting('block_count') ?? 0;
  return {
    architecture,
    layers: followsB9222 ? blocks : countedLayers(architecture, blocks, setting('num_loops') ?? 1),
    queriesPerKey: keyHeads === 0 ? 0 : Math.floor(heads / keyHeads),
    experts: setting('expert_count') ?? 0,
    hasImportance,
    followsB9222,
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
  readonly #seen = new Map<Category, number>();

  constructor(preset: Preset, model: ModelTraits, tensors: readonly TensorInfo[]) {
    const categories = tensors.map((tensor) => categoryIn(model, tensor.name));
    this.#preset = preset;
    this.#model = model;
    this.#valueCount = categories.filter((category) => category === 'value').length;
    this.#hasOwnHead = categories.includes('head');
  }

  /** The type for a quantizable tensor, before any fallback for its row length. */
  next(tensor: TensorInfo): string {
    const { base, onlyExperts } = this.#preset;
    if (keepsEightBits(tensor, this.#model)) return 'Q8_0';
    if (onlyExperts) return holdsExperts(tensor, this.#model) ? base : 'Q8_0';
    return this.servesAsHead(tensor) ? this.#head(tensor) : (this.#upgrade(tensor) ?? base);
  }

  servesAsHead(tensor: TensorInfo): boolean {
    return isHead(tensor) || (isEmbedding(tensor) && !this.#hasOwnHead);
  }

  #upgrade({ name }: TensorInfo): string | undefined {
    const preset = this.#preset;
    const category = categoryIn(this.#model, name);
    const place = this.#nextPlace(category, name);
    const followsExpertRules = hasEightExperts(place) && !preset.standsAlone;
    switch (category) {
      case 'embedding':
        return preset.embedding;
      case 'query':
        return preset.attentionQuery?.(place);
      case 'key':
        return followsExpertRules ? 'Q8_0' : preset.attentionKey?.(place);
      case 'value':
        return followsExpertRules ? 'Q8_0' : this.#value(place);
      case 'attention-output':
        if (followsExpertRules && !isFalcon(place)) return preset.favoursEightExperts ? 'Q5_K' : undefined;
        return preset.attentionOutput?.(place);
      case 'gate':
      case 'up':
        return preset.feedForwardGateAndUp?.(place);
      case 'down':
        return preset.feedForwardDown?.(place);
      default:
        return undefined;
    }
  }

  #nextPlace(category: Category, name: string): Place {
    const seen = this.#seen.get(category) ?? 0;
    this.#seen.set(category, seen + 1);
    if (category === 'value') return { ...this.#model, index: seen, count: this.#valueCount };
    // With experts a layer may have several, so counting them loses the place. Some presets count all the same.
    const goesByName = this.#model.experts > 1 && !this.#preset.standsAlone;
    return { ...this.#model, index: goesByName ? layerOf(name) : seen, count: this.#model.layers };
  }

  #head({ shape }: TensorInfo): string {
    const { base, head = 'Q6_K' } = this.#preset;
    const fitsBase = rowLength(shape) % encodingOf(base).blockValues === 0;
    return base === 'Q8_0' || !fitsBase || isFalcon(this.#model) ? 'Q8_0' : head;
  }

  #value(place: Place): string {
    const { attentionValue, base, standsAlone } = this.#preset;
    const type = attentionValue?.(place) ?? base;
    return !standsAlone && countsAs70B(this.#model) && (type === 'Q3_K' || type === 'Q4_K') ? 'Q5_K' : type;
  }
}
