// Gives each tensor of a safetensors model its type: a float, bitsandbytes' 4 bits, or as it was published.

import { type Warning, WeightsmithError } from '../../errors.js';
import { isQuantizedByDefault, type Layers } from '../../quant/bnb/model.js';
import { type BnbScheme, bnbName, parseCodebook } from '../../quant/bnb/types.js';
import { parseAffineScheme } from '../../quant/mlx/types.js';
import { assignFittingRules } from '../../recipes/rules/assign.js';
import { describeRule, type Rule, type RuleList } from '../../recipes/rules/parse.js';
import { floatTypeOf, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import { prequantizedSubtensors } from '../../tensor/treatment.js';
import { describeTensors } from '../../text/phrases.js';

export interface HfRecipe extends Layers {
  readonly floatType?: string;
  /** Set if `--type` or a rule names one. */
  readonly bnb?: BnbScheme;
  /** Whether `--type` does. */
  readonly quantizes: boolean;
  readonly rules?: RuleList;
}

const kindOf = ({ dtype }: TypedTensor): string => encodingOf(dtype).kind;

function quantized(tensor: TypedTensor, { bnb, floatType, architecture }: HfRecipe, reason: string): TypedTensor {
  const dtype = bnbName({ ...(bnb as BnbScheme), floatType: floatType ?? floatTypeOf(tensor) });
  if (dtype === tensor.view.dtype && prequantizedSubtensors(tensor.view)) return tensor;
  const isConv1d = architecture?.conv1d?.test(tensor.name);
  const view = isConv1d ? applySteps(tensor.view, [{ kind: 'transpose' }]) : tensor.view;
  return typed({ ...tensor, view }, dtype, reason);
}

/** Integers and 8-bit floats without scales stay as they are. */
function chosen(tensor: TypedTensor, rule: Rule | undefined, recipe: HfRecipe): TypedTensor | undefined {
  const { floatType, quantizes } = recipe;
  if (rule && !parseCodebook(rule.type)) return typed(tensor, rule.type, describeRule(rule));
  if (rule) return quantized(tensor, recipe, describeRule(rule));
  if (quantizes && isQuantizedByDefault(tensor, recipe)) return quantized(tensor, recipe, 'a linear layer');
  if (floatType !== undefined && kindOf(tensor) !== 'opaque') return typed(tensor, floatType, `type ${floatType}`);
  return undefined;
}

function checkRules(ruleOf: ReadonlyMap<string, Rule>, recipe: HfRecipe): void {
  const fault = (rule: Rule, found: string): WeightsmithError =>
    new WeightsmithError('bad-recipe', `${describeRule(rule)}${found}`);
  for (const rule of ruleOf.values()) {
    const book = parseCodebook(rule.type);
    if (!book && (parseAffineScheme(rule.type) || encodingOf(rule.type).kind === 'quantized')) {
      throw fault(rule, `: safetensors cannot hold ${rule.type}. Write GGUF or MLX, or use a float type.`);
    }
    if (book && book !== recipe.bnb?.book) throw fault(rule, ': a model has one bitsandbytes type. Use only one.');
  }
}

/** `isNative` says that transformers can load the source's quantized weights, which it cannot if they are MLX's. */
export function applyHfRecipe(
  drafted: readonly TypedTensor[],
  recipe: HfRecipe,
  isNative: boolean,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const obstacle = (tensor: TypedTensor, type: string): string | undefined =>
    parseCodebook(type) && !isQuantizedByDefault(tensor, recipe)
      ? `matches no linear layer that bitsandbytes replaces, only tensors such as ${tensor.name}.`
      : undefined;
  const { ruleOf, warnings } = recipe.rules
    ? assignFittingRules(recipe.rules, drafted, obstacle)
    : { ruleOf: new Map(), warnings: [] };
  checkRules(ruleOf, recipe);
  const choices = drafted.map((tensor) => chosen(tensor, ruleOf.get(tensor.name), recipe));

  // The config describes all of a published model's quantized weights at once, so all of them stay or none does.
  const canStay = (tensor: TypedTensor, index: number): boolean =>
    !choices[index] && !!prequantizedSubtensors(tensor.view);
  const allStay =
    isNative &&
    !recipe.bnb &&
    drafted.every((tensor, index) => kindOf(tensor) !== 'quantized' || canStay(tensor, index));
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
