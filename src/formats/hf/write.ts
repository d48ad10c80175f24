// Writes a model for transformers: gives each tensor its type, and fills shards in the order of the model's modules.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { type Warning, warningIf } from '../../errors.js';
import type { Plan } from '../../plan/plan.js';
import { checkHasDoubleQuant, type ParsedType, parseType } from '../../quant/index.js';
import { type Chosen, checkRequantizing } from '../../quant/requantize.js';
import type { HfWriting, Quantizer } from '../../quant/shared/scheme.js';
import { assignFittingRules } from '../../recipes/assign.js';
import { badRecipe, describeRule, type Rule, type RuleList } from '../../recipes/rules.js';
import {
  checkConvertible,
  droppedWarnings,
  floatTypeOf,
  prequantizedSubtensors,
  type TypedTensor,
  typed,
} from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { sortNaturally } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import { cardValuesOf } from '../gguf/general.js';
import { withCard } from '../shared/folder-card.js';
import type { Guidance, Target } from '../shared/format.js';
import { planShards, singleFile } from '../shared/side-files.js';
import { weighingOf, weighted } from '../shared/weighted.js';
import { changesWeights, type HfDraft, hfDraft } from './draft.js';

interface HfRecipe {
  readonly floatType: string | undefined;
  /** Set if `--type` or a rule names a scheme's type. */
  readonly scheme: { readonly type: ParsedType; readonly quantizer: Quantizer } | undefined;
  /** Whether `--type` does. */
  readonly quantizes: boolean;
  readonly rules: RuleList | undefined;
  readonly conv1d: RegExp | undefined;
}

type LoadableType = ParsedType & { readonly writing: HfWriting };

/** The quantized type that a text names, if transformers can load it. */
function loadableType(text: string): LoadableType | undefined {
  const type = parseType(text);
  return type?.writing.format === 'hf' ? { ...type, writing: type.writing } : undefined;
}

/** That of `--type`, or else of the first rule that names one. */
function schemeTypeOf({ type }: Target, rules: RuleList | undefined): LoadableType | undefined {
  return loadableType(type ?? '') ?? rules?.rules.map((rule) => loadableType(rule.type)).find(Boolean);
}

async function hfRecipeOf(
  target: Target,
  rules: RuleList | undefined,
  { architecture, tensors }: HfDraft,
): Promise<HfRecipe> {
  const { splitExperts = false, doubleQuant = true } = target;
  const type = schemeTypeOf(target, rules);
  if (!doubleQuant) checkHasDoubleQuant(type);
  const endsInHead = Boolean(architecture?.text.head ?? architecture?.answering);
  const conv1d = architecture?.text.inputsFirst;
  const hasRoles = tensors.some(({ role }) => role !== undefined);
  const model = { architecture, endsInHead, hasRoles, conv1d, splitExperts, doubleQuant };
  return {
    floatType: target.preset?.base,
    scheme: type && { type, quantizer: await type.writing.quantizer(type.name, model) },
    quantizes: target.parsedType !== undefined,
    rules,
    conv1d,
  };
}

const kindOf = ({ dtype }: TypedTensor): string => encodingOf(dtype).kind;

function quantized(tensor: TypedTensor, quantizer: Quantizer, recipe: HfRecipe, reason: string): TypedTensor {
  const dtype = quantizer.dtypeFor(recipe.floatType ?? floatTypeOf(tensor));
  if (dtype === tensor.view.dtype && prequantizedSubtensors(tensor.view)) return tensor;
  // A quantized Conv1D is stored as a linear layer.
  const view = recipe.conv1d?.test(tensor.name) ? applySteps(tensor.view, [{ kind: 'transpose' }]) : tensor.view;
  return typed({ ...tensor, view }, dtype, reason);
}

/** Integers and 8-bit floats without scales stay as they are. */
function chosen(tensor: TypedTensor, rule: Rule | undefined, recipe: HfRecipe): TypedTensor | undefined {
  const { floatType, quantizes } = recipe;
  const quantizer = recipe.scheme?.quantizer;
  if (rule && quantizer && parseType(rule.type)) return quantized(tensor, quantizer, recipe, describeRule(rule));
  if (rule) return typed(tensor, rule.type, describeRule(rule));
  if (quantizes && quantizer?.takes(tensor)) return quantized(tensor, quantizer, recipe, 'a linear layer');
  if (floatType !== undefined && kindOf(tensor) !== 'opaque') return typed(tensor, floatType, `type ${floatType}`);
  return undefined;
}

function checkRule(rule: Rule, { scheme }: HfRecipe): void {
  const type = loadableType(rule.type);
  if (!type && (parseType(rule.type) || encodingOf(rule.type).kind === 'quantized')) {
    throw badRecipe(
      `${describeRule(rule)}: safetensors cannot hold ${rule.type}. Write GGUF or MLX, or use a float type.`,
    );
  }
  if (type && type.name !== scheme?.type.name) {
    throw badRecipe(`${describeRule(rule)}: a model has one ${scheme?.type.writing.label} type. Use only one.`);
  }
}

/** Leaves as floats the weights whose shapes a scheme cannot take. */
function withoutMisfits(tensors: readonly TypedTensor[], { scheme }: HfRecipe): readonly Chosen[] {
  const misfits = scheme?.quantizer.misfits?.(tensors);
  return tensors.map((tensor) => {
    const misfit = misfits?.get(tensor.name);
    if (misfit === undefined) return tensor;
    return { ...typed(tensor, floatTypeOf(tensor), `${tensor.reason}, but ${misfit}`), misfit };
  });
}

/** `isNative` says that transformers can load the source's quantized weights, which it cannot if they are MLX's. */
function applyHfRecipe(
  drafted: readonly TypedTensor[],
  recipe: HfRecipe,
  isNative: boolean,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const { scheme } = recipe;
  const obstacle = (tensor: TypedTensor, type: string): string | undefined =>
    scheme && loadableType(type) && !scheme.quantizer.allows(tensor)
      ? `matches no linear layer that ${scheme.type.writing.label} replaces, only tensors such as ${tensor.name}.`
      : undefined;
  const { ruleOf, warnings = [] } = (recipe.rules && assignFittingRules(recipe.rules, drafted, obstacle)) ?? {};
  for (const rule of ruleOf?.values() ?? []) checkRule(rule, recipe);
  const choices = drafted.map((tensor) => chosen(tensor, ruleOf?.get(tensor.name), recipe));

  // The config describes all of a model's prequantized weights at once, so all of them stay or none does.
  const unchosen = drafted.filter((tensor, index) => !choices[index] && kindOf(tensor) === 'quantized');
  const changesSome = drafted.some((tensor, index) => choices[index] && kindOf(tensor) === 'quantized');
  const allStay = isNative && !scheme && !changesSome && unchosen.every(({ view }) => prequantizedSubtensors(view));
  const decoded = new Set(allStay ? [] : unchosen);
  const tensors = drafted.map(
    (tensor, index) => choices[index] ?? (decoded.has(tensor) ? typed(tensor, floatTypeOf(tensor), 'decoded') : tensor),
  );

  const narrow = recipe.floatType ? tensors.filter(({ dtype }) => /^F[468](_|$)/.test(dtype)) : [];
  const notCast = `${describeTensors(narrow)} of 8 bits or fewer are copied, not cast.`;
  const dequantized = `Transformers cannot load them quantized here, so ${describeTensors([...decoded])} will be decoded. Pass --type for another float type.`;
  const own = [
    ...warningIf(narrow.length > 0, 'not-cast', notCast),
    ...warningIf(decoded.size > 0, 'dequantized', dequantized),
  ];
  return { tensors, warnings: [...own, ...warnings] };
}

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

/** Names that are not listed go by the alphabet, with their numbers in order. */
function moduleKey({ name }: TypedTensor): string {
  const ranked = name.split('.').map((word) => `${RANKS.get(word) ?? RANKS.get(OTHERS)} ${word}`);
  return ranked.join(' ');
}

const DEFAULT_SHARD_BYTES = 5_000_000_000;

export async function planHf(checkpoint: Checkpoint, target: Target, guidance: Guidance): Promise<Plan> {
  const { rules, matrix } = guidance;
  const writing = schemeTypeOf(target, rules)?.writing;
  const draft = hfDraft(checkpoint, target, guidance, writing);
  const { native } = draft;
  const isCopy = native !== undefined && !changesWeights(target, rules);
  const recipe = await hfRecipeOf(target, rules, draft);
  const quantizer = recipe.scheme?.quantizer;
  const chosen = applyHfRecipe(draft.tensors, recipe, native !== undefined);
  const fitting = withoutMisfits(chosen.tensors, recipe);
  const weighed = weighted(fitting, matrix && weighingOf(draft.model?.(), 'hf', matrix), target.refine);
  checkConvertible(weighed.tensors);
  const warnings = [
    ...draft.warnings,
    ...droppedWarnings(draft.dropped),
    ...chosen.warnings,
    ...checkRequantizing(fitting, target),
    ...(quantizer?.warnings(fitting) ?? []),
    ...weighed.warnings,
  ];
  const tensors = quantizer?.withPeers?.(weighed.tensors) ?? weighed.tensors;

  const metadata = native && !quantizer ? native.metadata : new Map([...(native?.metadata ?? []), ['format', 'pt']]);
  const common = { dropped: draft.dropped, keepsNonFinite: isCopy || (target.allowNonFinite ?? false) };
  const isQuantized = tensors.some(({ dtype }) => encodingOf(dtype).kind === 'quantized');
  if (target.destination.kind === 'file') {
    const message =
      "Only the weights are written. Loading them needs config.json's quantization_config, which a folder would have.";
    const files = [singleFile(checkpoint, target.destination, metadata, tensors)];
    return { ...common, files, warnings: [...warnings, ...warningIf(isQuantized, 'weights-only', message)] };
  }

  const isOrdered = native?.isInModuleOrder && !draft.architecture;
  const weights = (isOrdered ? tensors : sortNaturally(tensors, moduleKey)).map(storedTensors);
  const shards = planShards(weights, metadata, target.maxShardSize ?? DEFAULT_SHARD_BYTES);
  const side = await draft.sideFiles(tensors, {
    floatType: recipe.floatType,
    keepsQuantization: isQuantized || isCopy,
    quantization: quantizer?.config(tensors) ?? draft.quantization,
  });
  const plan = { ...common, files: [...shards, ...side.files], warnings: [...warnings, ...side.warnings] };
  if (!writing || !isQuantized) return plan;
  return withCard(plan, target, writing.card, {
    family: draft.architecture?.label,
    values: await cardValuesOf(checkpoint),
  });
}
