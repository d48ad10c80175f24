// How mlx-lm names, orders and lays out a model, where that differs from transformers.

import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { sortNaturally } from '../../text/order.js';
import type { Assumption, TensorRule } from './architecture.js';

export interface MlxLayout {
  /** The name in mlx-lm for a name in the table. */
  readonly rename?: (name: string, config: Config) => string;
  /** From hf to mlx, for the tensors whose hf names match. */
  readonly steps?: readonly { readonly pattern: RegExp; readonly steps: readonly Step[] }[];
  /** A tensor whose shape tells whether those steps have been taken. */
  readonly sign?: { readonly pattern: RegExp; readonly hasShape: (shape: readonly number[]) => boolean };
  /** A layer's modules in the order in which mlx-lm makes them, which is the order in which it fills shards. */
  readonly order: readonly string[];
  /** Weights that mlx-lm gives 8 bits in groups of 64, whatever it is asked for. */
  readonly routers?: RegExp;
  /** Set where each expert is a module of its own, and not one of a stack. */
  readonly keepsExpertsApart?: boolean;
  /** Whether a stored head is used although the config ties it to the embedding. */
  readonly prefersStoredHead?: boolean;
  /** Set where mlx-lm's model has no head of its own. */
  readonly isAlwaysTied?: boolean;
  /** Set where mlx-lm reads only transformers 5's `rope_parameters`, or where the model has no RoPE. */
  readonly rope?: 'parameters' | 'none';
  /** Config keys that mlx-lm's model does not apply. */
  readonly ignores?: readonly string[];
  /** mlx-lm has the architecture's assumptions built in too, but for those that it `follows`, and these besides. */
  readonly assumes?: Readonly<Record<string, Assumption>>;
  readonly follows?: readonly string[];
  /** The sliding window that transformers applies and mlx-lm does not, if there is one. */
  readonly lostWindow?: (settings: Config) => number | undefined;
  /** Config keys that mlx-lm needs under its own names, from the model's settings. */
  readonly config?: (settings: Config) => Readonly<Record<string, unknown>>;
}

export const ATTENTION_ORDER = ['q_proj', 'k_proj', 'v_proj', 'qkv_proj', 'o_proj', 'q_norm', 'k_norm'];
export const FEED_FORWARD_ORDER = ['mlp.gate_up_proj', 'mlp.gate_proj', 'mlp.down_proj', 'mlp.up_proj'];
export const NORM_ORDER = [
  'input_layernorm',
  'post_attention_layernorm',
  'pre_feedforward_layernorm',
  'post_feedforward_layernorm',
];
export const EXPERT_ORDER = ['gate', 'switch_mlp.gate_proj', 'switch_mlp.up_proj', 'switch_mlp.down_proj'];

export const DENSE_MLX: MlxLayout = { order: [...ATTENTION_ORDER, ...FEED_FORWARD_ORDER, ...NORM_ORDER] };

/** The layers for multi-token prediction. mlx-lm has no place for them, so they go to a file of their own. */
export const MTP_TENSOR = /^(?:language_model\.)?(?:model\.)?(mtp\..*)$/;

export function mlxSteps({ steps = [] }: MlxLayout, hfName: string): readonly Step[] {
  return steps.find(({ pattern }) => pattern.test(hfName))?.steps ?? [];
}

export function mlxName(table: MlxLayout, { hf, experts }: TensorRule, config: Config): string {
  const name = experts?.hf.find((form) => form.name.includes('.switch_mlp.'))?.name ?? hf;
  return table.rename?.(name, config) ?? name;
}

/** Embeddings, then each layer's modules with the weight first, then the last norm and the head. */
function moduleKey(name: string, order: readonly string[]): string {
  const [, layer, rest] = /\.(\d+)(\..*)$/.exec(name) ?? [];
  const last = name.endsWith('.bias') ? 1 : 0;
  if (layer === undefined) {
    const outer = [/embed|\.wte\./, /\.wpe\./, /(norm|norm_f|ln_f)\./].findIndex((pattern) => pattern.test(name));
    return `${outer === 0 || outer === 1 ? 0 : 2} ${outer < 0 ? 3 : outer} ${last} ${name}`;
  }
  const place = order.findIndex((module) => `${rest}.`.includes(`.${module}.`));
  return `1 ${layer} ${place < 0 ? order.length : place} ${last} ${name}`;
}

export function inModuleOrder<Tensor extends { readonly name: string }>(
  tensors: readonly Tensor[],
  table: MlxLayout | undefined,
): Tensor[] {
  return sortNaturally(tensors, ({ name }) => moduleKey(name, table?.order ?? []));
}
