// Applies a family's `MlxLayout`: mlx-lm's names and steps for a rule, and the order in which it makes modules.

import { WeightsmithError } from '../../errors.js';
import type { Step } from '../../tensor/steps.js';
import type { Config } from '../../text/config.js';
import { sortNaturally } from '../../text/order.js';
import type { Architecture, MlxLayout } from './architecture.js';
import { type Form, type Rule, ruleName } from './rules.js';

export const ATTENTION_ORDER = ['q_proj', 'k_proj', 'v_proj', 'qkv_proj', 'o_proj', 'q_norm', 'k_norm'];
export const FEED_FORWARD_ORDER = ['mlp.gate_up_proj', 'mlp.gate_proj', 'mlp.down_proj', 'mlp.up_proj'];
export const NORM_ORDER = [
  'input_layernorm',
  'post_attention_layernorm',
  'pre_feedforward_layernorm',
  'post_feedforward_layernorm',
];
export const EXPERT_ORDER = ['gate', 'switch_mlp.gate_proj', 'switch_mlp.up_proj', 'switch_mlp.down_proj'];

export function sharedOrder(module = 'shared_experts'): string[] {
  return ['gate_proj', 'down_proj', 'up_proj'].map((matrix) => `${module}.${matrix}`);
}

export const DENSE_MLX: MlxLayout = { order: [...ATTENTION_ORDER, ...FEED_FORWARD_ORDER, ...NORM_ORDER] };

/** The layers for multi-token prediction. mlx-lm has no place for them, so they go to a file of their own. */
export const MTP_TENSOR = /^(?:language_model\.)?(?:model\.)?(mtp\..*)$/;

/** The vectors that mlx-lm leaves in their stored type when it casts a model: rates of decay, and routers' biases. */
export const UNCAST_TENSOR = /(A_log|self_attn\.dt_bias|e_score_correction_bias|expert_bias)$/;

export function mlxLayoutOf({ mlx, label }: Architecture): MlxLayout {
  if (mlx) return mlx;
  const message = `mlx-lm cannot run ${label} models, so they are not written for MLX. Convert to GGUF instead.`;
  throw new WeightsmithError('unsupported', message);
}

/** The library that loads the model, for messages. */
export const runtimeOf = ({ mlx }: Architecture): string => mlx?.runtime ?? 'mlx-lm';

export function mlxSteps(layout: MlxLayout | undefined, hfName: string): readonly Step[] {
  return layout?.steps?.find(({ pattern }) => pattern.test(hfName))?.steps ?? [];
}

/** A family's rules, with its `MlxLayout` applied. Only written names are renamed: the prefixes find those again. */
export function tensorMapOf({ text, mlx }: Architecture, config: Config): Rule[] {
  return text.rules(config).map((rule) => {
    const common = mlxSteps(mlx, ruleName(rule));
    const laidOut = (form: Form): Form => ({ ...form, steps: [...common, ...(form.steps ?? [])] });
    const { written, read } = rule.mlx;
    const names = written.names.map((name) => mlx?.rename?.(name, config) ?? name);
    return { ...rule, mlx: { written: { ...laidOut(written), names }, read: read.map(laidOut) } };
  });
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
  layout: MlxLayout | undefined,
): Tensor[] {
  return sortNaturally(tensors, ({ name }) => moduleKey(name, layout?.order ?? []));
}
