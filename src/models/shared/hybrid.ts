// Models in which only some layers attend. A GGUF marks the others by giving them no heads of keys and values.
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import type { GgufExtra, MlxLayout } from './architecture.js';
import { inexpressible } from './rope-from-gguf.js';
import { layerNumbers, type Rule, weight } from './rules.js';

const KEY_HEADS = 'attention.head_count_kv';

/** `count` for the layers that have the module, and zero for the others. */
export function countsByLayer(key: string, count: number, hasModule: readonly boolean[]): GgufExtra {
  return { metadata: [[key, 'int32', hasModule.map((has) => (has ? count : 0))]] };
}

export function keyHeadsExtra(config: Config, attends: readonly boolean[]): GgufExtra {
  return countsByLayer(KEY_HEADS, config.size('num_key_value_heads'), attends);
}

interface ModuleByLayer {
  /** Undefined if no layer has the module. */
  readonly count?: number;
  readonly hasModule: readonly boolean[];
}

/** The inverse of `countsByLayer`. As in llama.cpp, a single number is that of every layer. */
export function countsFromGguf(stored: Config, key: string, fallback?: number): ModuleByLayer {
  const layers = layerNumbers(stored, 'block_count');
  const counts = Array.isArray(stored.get(key)) ? stored.numbers(key) : layers.map(() => stored.number(key, fallback));
  if (counts.length !== layers.length) throw stored.fault(key, `a list of ${layers.length}`);
  const [count, other] = new Set(counts.filter((each) => each > 0));
  if (other !== undefined) throw inexpressible(stored, `has both ${count} and ${other} in ${key}`);
  return { count, hasModule: counts.map((each) => each > 0) };
}

export function keyHeadsFromGguf(stored: Config): ModuleByLayer {
  return countsFromGguf(stored, KEY_HEADS, stored.size('attention.head_count'));
}

/** A convolution along the text, with a kernel for each channel. */
export function convolution(hf: string, gguf: string, channels: number, kernel: number): Rule {
  return weight('convolution', hf, gguf, [channels, 1, kernel], [{ kind: 'drop-axis', axis: 1 }]);
}

/** MLX has the kernel's axis in the middle. The pattern matches the hf names of the convolutions' weights. */
export function mlxConvolutions(pattern: RegExp): Pick<MlxLayout, 'steps' | 'sign'> {
  const steps: Step[] = [
    { kind: 'drop-axis', axis: 1 },
    { kind: 'add-axis', axis: 2 },
  ];
  return {
    steps: [{ pattern, steps }],
    sign: { pattern, hasShape: ([, middle, last]) => middle !== 1 && last === 1 },
  };
}
