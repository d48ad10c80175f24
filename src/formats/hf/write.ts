// Writes a model for transformers: gives each tensor its type, and fills shards in the order of the model's modules.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { withDeclaredRoles } from '../../checkpoint/model.js';
import type { Plan } from '../../plan/plan.js';
import { checkRequantizing } from '../../quant/requantize.js';
import { checkConvertible, droppedWarnings } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { sortNaturally } from '../../text/order.js';
import type { Guidance, Target } from '../shared/format.js';
import { planShards, singleFile } from '../shared/side-files.js';
import { changesWeights, hfDraft } from './draft.js';
import { applyHfRecipe, hfRecipeOf } from './types.js';

const OTHERS = '*';

/** Each word of a name is ranked among its siblings, so one list serves every architecture. */
const MODULE_ORDER = [
  ...['weight', 'bias', 'dt_bias', 'A_log'],
  ...['shared', 'visual', 'vision_tower', 'multi_modal_projector', 'language_model', 'model', 'transformer'],
  ...['embeddings', 'embed_tokens', 'wte', 'wpe', 'encoder', 'decoder', 'layers', 'h', 'blocks'],
  ...['norm_attn_norm', 'norm_1', 'ln_1', 'attn', 'self_attn', 'linear_attn', 'norm_2', 'ln_2'],
  ...['ffn', 'block_sparse_moe', 'mlp'],
  ...['input_layernorm', 'post_attention_layernorm', 'pre_feedforward_layernorm', 'post_feedforward_layernorm'],
  ...['q_proj', 'k_proj', 'v_proj', 'o_proj', 'qkv_proj', 'q_norm', 'k_norm', 'Wqkv', 'c_attn', 'c_fc', 'c_proj'],
  ...['router', 'gate', 'experts', 'shared_expert', 'shared_expert_gate'],
  ...['gate_up_proj', 'gate_proj', 'up_proj', 'down_proj', 'w1', 'v1', 'w2', 'w3'],
  OTHERS,
  ...['conv1d', 'norm', 'ln_f', 'norm_f', 'out_proj', 'in_proj_qkv', 'in_proj_z', 'in_proj_b', 'in_proj_a'],
  ...['lm_head', 'mtp'],
];

const RANKS = new Map(MODULE_ORDER.map((word, rank) => [word, rank]));

function moduleKey(name: string): string {
  const ranked = name.split('.').map((word) => `${RANKS.get(word) ?? RANKS.get(OTHERS)} ${word}`);
  return ranked.join(' ');
}

/** Names that are not listed go by the alphabet, with their numbers in order. */
function inTransformersOrder<Tensor extends { readonly name: string }>(tensors: readonly Tensor[]): Tensor[] {
  return sortNaturally(tensors, ({ name }) => moduleKey(name));
}

const DEFAULT_SHARD_BYTES = 5_000_000_000;

export async function planHf(checkpoint: Checkpoint, target: Target, guidance: Guidance): Promise<Plan> {
  const draft = hfDraft(checkpoint, target, guidance);
  const { native } = draft;
  const isCopy = native !== undefined && !changesWeights(target, guidance.rules);
  const recipe = await hfRecipeOf(target, guidance.rules, draft);
  const quantizer = recipe.scheme?.quantizer;
  const drafted =
    native && quantizer && !target.splitExperts ? withDeclaredRoles(native, draft.tensors) : draft.tensors;
  const { tensors, warnings: typeWarnings } = applyHfRecipe(drafted, recipe, native !== undefined);
  checkConvertible(tensors);
  const warnings = [
    ...draft.warnings,
    ...droppedWarnings(draft.dropped),
    ...typeWarnings,
    ...checkRequantizing(tensors, target),
    ...(quantizer?.warnings(tensors) ?? []),
  ];

  const metadata = native && !quantizer ? native.metadata : new Map([...(native?.metadata ?? []), ['format', 'pt']]);
  const common = { dropped: draft.dropped, keepsNonFinite: isCopy || (target.allowNonFinite ?? false) };
  const isQuantized = tensors.some(({ dtype }) => encodingOf(dtype).kind === 'quantized');
  if (target.destination.kind === 'file') {
    const message =
      "Only the weights are written. Loading them needs config.json's quantization_config, which a folder would have.";
    const files = [singleFile(checkpoint, target.destination, metadata, tensors)];
    return { ...common, files, warnings: isQuantized ? [...warnings, { code: 'weights-only', message }] : warnings };
  }

  const isOrdered = native?.isInModuleOrder && !draft.architecture;
  const weights = (isOrdered ? tensors : inTransformersOrder(tensors)).map(storedTensors);
  const shards = planShards(weights, metadata, target.maxShardSize ?? DEFAULT_SHARD_BYTES);
  const side = await draft.sideFiles(tensors, {
    floatType: recipe.floatType,
    keepsQuantization: isQuantized || isCopy,
    quantization: quantizer?.config(tensors),
  });
  return { ...common, files: [...shards, ...side.files], warnings: [...warnings, ...side.warnings] };
}
