// Reads what mlx-lm saves, with the arithmetic of its fuse.

import { valueCount } from '../../tensor/encoding.js';
import { applySteps, sliceOf } from '../../tensor/rearrange.js';
import { type View, viewOf } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import { type Adapter, checkFactor, type Factors, partnerOf, type Update, unmergedKind } from './adapter.js';

const FACTOR = /^(.+)\.lora_([ab])$/;
/** Both kinds of layer save the same two tensors, but an embedding's rows are its inputs. */
const EMBEDDING = /(^|\.)(embed_tokens|embed_in|wte|wpe|(\w+_)?embeddings?)$/;

const transposed = (view: View): View => applySteps(view, [{ kind: 'transpose' }]);

export function refuseOtherMlxKinds(config: Config): void {
  const type = config.flag('use_dora', false) ? 'dora' : config.text('fine_tune_type', 'lora');
  if (type === 'lora' || type === 'full') return;
  throw unmergedKind(config.location, type === 'dora' ? 'DoRA' : type, `the fine-tuning type ${type}`);
}

function switchFactors(a: Weight, b: Weight, rank: number): Factors[] {
  const [experts = 0] = a.shape;
  checkFactor(a, rank, ['experts', rank, 'inputs']);
  checkFactor(b, rank, [experts, 'outputs', rank]);
  const matrixOf = (stack: Weight, expert: number): View =>
    sliceOf(viewOf(stack), expert * valueCount(stack.shape.slice(1)), stack.shape.slice(1));
  return Array.from({ length: experts }, (_, expert) => ({
    left: matrixOf(b, expert),
    right: transposed(matrixOf(a, expert)),
  }));
}

function factorsOf(module: string, a: Weight, b: Weight, rank: number): Factors[] {
  if (a.shape.length === 3) return switchFactors(a, b, rank);
  checkFactor(a, rank, ['inputs', rank]);
  checkFactor(b, rank, [rank, 'outputs']);
  const [inputs, outputs] = [viewOf(a), transposed(viewOf(b))];
  return [EMBEDDING.test(module) ? { left: inputs, right: outputs } : { left: outputs, right: inputs }];
}

export function mlxAdapter(config: Config, tensors: ReadonlyMap<string, Weight>): Adapter {
  const parameters = config.section('lora_parameters');
  // mlx-lm's tied models have no head, and use the adapted embedding for one.
  const keepsTie = ![...tensors.keys()].some((name) => /(^|\.)lm_head\./.test(name));
  const updates = [...tensors.values()].flatMap((tensor): Update[] => {
    const [, module, side] = FACTOR.exec(tensor.name) ?? [];
    if (module === undefined) return [];
    const other = partnerOf(tensor, `${module}.lora_${side === 'a' ? 'b' : 'a'}`, tensors);
    if (side === 'b') return [];
    const factors = factorsOf(module, tensor, other, parameters.size('rank'));
    const arithmetic = { scale: parameters.number('scale'), scaled: 'left', roundsProduct: true } as const;
    return [{ name: `${module}.weight`, tensors: [tensor, other], keepsTie, factors, arithmetic }];
  });
  const saved = [...tensors.values()]
    .filter(({ name }) => !FACTOR.test(name))
    .map((tensor) => {
      // An adapted layer holds the original one.
      const [, module, parameter] = /^(.+)\.(?:linear|embedding)\.(\w+)$/.exec(tensor.name) ?? [];
      const name = tensors.has(`${module}.lora_a`) ? `${module}.${parameter}` : tensor.name;
      return { name, tensors: [tensor] as const, keepsTie, isCopy: false };
    });
  return { dialect: 'mlx', usesStoredHead: ({ mlx }) => mlx?.head === 'stored', saved, tokens: [], updates, fused: [] };
}
