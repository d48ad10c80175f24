// Gives each tensor of a model for transformers its type: a float, a scheme's type, or the one that it has.

import { type Warning, WeightsmithError } from '../../errors.js';
import { checkHasDoubleQuant, type ParsedType, parseType } from '../../quant/index.js';
import type { HfWriting, Quantizer } from '../../quant/shared/scheme.js';
import { assignFittingRules } from '../../recipes/assign.js';
import { describeRule, type Rule, type RuleList } from '../../recipes/rules.js';
import { floatTypeOf, prequantizedSubtensors, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import { describeTensors } from '../../text/phrases.js';
import type { Target } from '../shared/format.js';
import type { HfDraft } from './draft.js';

interface HfRecipe {
  readonly floatType: string | undefined;
  /** Set if `--type` or a rule names a scheme's type. */
  readonly scheme: { readonly type: ParsedType; readonly quantizer: Quantizer } | undefined;
  /** Whether `--type` does. */
  readonly quantizes: boolean;
  readonly rules: RuleList | undefined;
  readonly conv1d: RegExp | undefined;
}

/** The quantized type that a text names, if transformers can load it. */
function loadableType(text: string): (ParsedType & { readonly writing: HfWriting }) | undefined {
  const type = parseType(text);
  return type?.writing.format === 'hf' ? { ...type, writing: type.writing } : undefined;
}

export async function hfRecipeOf(
  target: Target,
  rules: RuleList | undefined,
  { architecture }: HfDraft,
): Promise<HfRecipe> {
  const { splitExperts = false, doubleQuant = true } = target;
  const type = loadableType(target.type ?? '') ?? rules?.rules.map((rule) => loadableType(rule.type)).find(Boolean);
  if (!doubleQuant) checkHasDoubleQuant(type);
  const model = { architecture, splitExperts, doubleQuant };
  return {
    floatType: target.preset?.base,
    scheme: type && { type, quantizer: await type.writing.quantizer(type.name, model) },
    quantizes: target.parsedType !== undefined,
    rules,
    conv1d: architecture?.text.inputsFirst,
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
  const fault = (found: string): WeightsmithError =>
    new WeightsmithError('bad-recipe', `${describeRule(rule)}: ${found}`);
  const type = loadableType(rule.type);
  if (!type && (parseType(rule.type) || encodingOf(rule.type).kind === 'quantized')) {
    throw fault(`safetensors cannot hold ${rule.type}. Write GGUF or MLX, or use a float type.`);
  }
  if (type && type.name !== scheme?.type.name) {
    throw fault(`a model has one ${scheme?.type.writing.label} type. Use only one.`);
  }
}

/** `isNative` says that transformers can load the source's quantized weights, which it cannot if they are MLX's. */
export function applyHfRecipe(
  drafted: readonly TypedTensor[],
  recipe: HfRecipe,
  isNative: boolean,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const { scheme } = recipe;
  const obstacle = (tensor: TypedTensor, type: string): string | undefined =>
    scheme && loadableType(type) && !scheme.quantizer.takes(tensor)
      ? `matches no linear layer that ${scheme.type.writing.label} replaces, only tensors such as ${tensor.name}.`
      : undefined;
  const { ruleOf, warnings } = recipe.rules
    ? assignFittingRules(recipe.rules, drafted, obstacle)
    : { ruleOf: new Map(), warnings: [] };
  for (const rule of ruleOf.values()) checkRule(rule, recipe);
  const choices = drafted.map((tensor) => chosen(tensor, ruleOf.get(tensor.name), recipe));

  // The config describes all of a model's prequantized weights at once, so all of them stay or none does.
  const canStay = (tensor: TypedTensor, index: number): boolean =>
    !choices[index] && !!prequantizedSubtensors(tensor.view);
  const allStay =
    isNative && !scheme && drafted.every((tensor, index) => kindOf(tensor) !== 'quantized' || canStay(tensor, index));
  const decoded = new Set(
    drafted.filter((tensor, index) => !allStay && !choices[index] && kindOf(tensor) === 'quantized'),
  );
  const tensors = drafted.map(
    (tensor, index) => choices[index] ?? (decoded.has(tensor) ? typed(tensor, floatTypeOf(tensor), 'decoded') : tensor),
  );

  const narrow = recipe.floatType ? tensors.filter(({ dtype }) => /^F[468](_|$)/.test(dtype)) : [];
  const notCast = `${describeTensors(narrow)} of 8 bits or fewer are copied, not cast.`;
  const dequantized = `Transformers cannot load them quantized here, so ${describeTensors([...decoded])} will be decoded. Pass --type for another float type.`;
  return {
    tensors,
    warnings: [
      ...(narrow.length > 0 ? [{ code: 'not-cast', message: notCast }] : []),
      ...(decoded.size > 0 ? [{ code: 'dequantized', message: dequantized }] : []),
      ...warnings,
    ],
  };
}
