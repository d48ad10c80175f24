import { GGML_TYPE_IDS } from '../../containers/gguf/format.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { type Chosen, checkRequantizing, type RequantizeOptions } from '../../quant/shared/requantize.js';
import { type Recipe, TypeChooser } from '../../recipes/choose.js';
import { describeRule } from '../../recipes/rules/parse.js';
import type { ModelTraits } from '../../recipes/upgrades.js';
import type { TypedTensor } from '../../tensor/draft.js';
import { describeTensors } from '../../text/phrases.js';

/** They hold only a sign, or a sign and zero, under one scale, and their encoders make no search. */
const TRAINED_TYPES = ['TQ1_0', 'TQ2_0', 'Q1_0'];

function trainingWarnings(tensors: readonly TypedTensor[]): Warning[] {
  const coarsened = tensors.filter(
    ({ dtype, view }) => TRAINED_TYPES.includes(dtype) && !TRAINED_TYPES.includes(view.dtype),
  );
  return [...groupBy(coarsened, ({ dtype }) => dtype)].map(([dtype, members]) => ({
    code: 'needs-training',
    message: `${describeTensors(members)} will be ${dtype}, which is for models trained with ${dtype === 'Q1_0' ? 'one-bit' : 'ternary'} weights. Any other model will give nonsense. The receipt has each tensor's error, which is near 0 if the type suits it.`,
  }));
}

/** Gives each tensor its type, deciding in the order given. */
export function applyRecipe(
  drafted: readonly TypedTensor[],
  recipe: Recipe,
  model: ModelTraits,
  consent: RequantizeOptions,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const foreign = recipe.rules?.rules.find(({ type }) => !GGML_TYPE_IDS.has(type));
  if (foreign)
    throw new WeightsmithError(
      'bad-recipe',
      `${describeRule(foreign)}: GGUF cannot hold MLX types or those of bitsandbytes. Use a ggml type such as q4_k.`,
    );
  const chooser = new TypeChooser(recipe, model, drafted);
  const tensors = drafted.map((tensor): Chosen => ({ ...tensor, ...chooser.next(tensor) }));
  return {
    tensors,
    warnings: [...chooser.warnings(), ...checkRequantizing(tensors, consent), ...trainingWarnings(tensors)],
  };
}
