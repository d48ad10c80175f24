import { GGML_TYPE_IDS } from '../../containers/gguf/format.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Recipe, TypeChooser } from '../../recipes/choose.js';
import type { ModelTraits } from '../../recipes/presets.js';
import { describeRule } from '../../recipes/rules/parse.js';
import { type Chosen, type Consent, consentWarnings } from '../consent.js';
import type { TypedTensor } from '../draft.js';

/** Gives each tensor its type, deciding in the order given. */
export function applyRecipe(
  drafted: readonly TypedTensor[],
  recipe: Recipe,
  model: ModelTraits,
  consent: Consent,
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
    warnings: [...chooser.warnings(), ...consentWarnings(tensors, consent)],
  };
}
