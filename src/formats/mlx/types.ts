// Gives each tensor of an MLX model its type: a scheme of MLX's, a float, or one that keeps its codes.
import { type Warning, warningIf } from '../../errors.js';
import { MTP_TENSOR, UNCAST_TENSOR } from '../../models/shared/mlx.js';
import {
  exactMlxType,
  MLX_MXFP4,
  type MlxScheme,
  mlxName,
  mlxSchemeOf,
  mlxTypeName,
  parseMlxScheme,
} from '../../quant/mlx/index.js';
import { type Chosen, checkRequantizing, type RequantizeOptions } from '../../quant/requantize.js';
import { assignFittingRules } from '../../recipes/assign.js';
import { badRecipe, describeRule, type Rule, type RuleList } from '../../recipes/rules.js';
import { floatTypeOf, type TypedTensor, treatmentOf, typed } from '../../tensor/draft.js';
import { encodingOf, FLOAT_TYPES, rowLength } from '../../tensor/encoding.js';
import { gridOfView, repacks } from '../../tensor/repack.js';
import { isMatrixOf, type MatrixKind, type Role, roleOfMatrix } from '../../tensor/roles.js';
import { describeTensors } from '../../text/phrases.js';

interface MlxRecipe {
  /** At most one of the two is set. */
  readonly scheme?: MlxScheme;
  readonly floatType?: string;
  readonly rules?: RuleList;
  readonly preciseRoles?: readonly MatrixKind[];
  readonly floatRoles?: readonly Role[];
  readonly spared?: readonly MatrixKind[];
}

/** mlx-lm takes the exponential of these in their stored type, which would cost a model in F32 its precision. */
const MAMBA_DECAY = /\.(mixer|mamba)\.A_log$/;

const ROUTER_SCHEME: MlxScheme = { bits: 8, group: 64 };

/** mlx-vlm casts what enters a tower to the type of these weights, or reads them as bare arrays. */
const TOWER_INPUT = /^vision_\w+\..*(patch_embed|pos\w*_embed)|^audio_tower\..*relative_k_proj/;

/** The weight of a linear layer, an embedding, or a stack of experts or heads. Other tensors with three axes are convolutions. */
export function isQuantizable({ name, shape, dtype }: TypedTensor): boolean {
  const isMatrix = shape.length === 2 || (shape.length === 3 && /switch_|experts|\.(embed_q|unembed_out)\./.test(name));
  return isMatrix && name.endsWith('.weight') && encodingOf(dtype).kind !== 'opaque';
}

/** A tensor for which no type was asked. One in a type that MLX lacks keeps its codes if it can, or else is decoded. */
function asLoadable(tensor: TypedTensor): TypedTensor {
  const { dtype, view } = tensor;
  if (encodingOf(view.dtype).kind !== 'quantized' || (dtype === view.dtype && mlxSchemeOf(dtype))) return tensor;
  const exactType = isQuantizable(tensor) ? exactMlxType(view) : undefined;
  return exactType ? typed(tensor, exactType, 'the same grid') : typed(tensor, floatTypeOf(tensor), 'decoded');
}

/** Unless `asked` says otherwise, scales that are repacked keep their float type. */
function withScheme(tensor: TypedTensor, scheme: MlxScheme, reason: string, asked?: string): Chosen {
  const nameWith = (floatType: string): string => mlxName(scheme, floatType);
  const columns = rowLength(tensor.shape);
  if (columns % scheme.group !== 0) {
    const misfit = `rows of ${columns} do not fit groups of ${scheme.group}`;
    const dtype = asked ?? asLoadable(tensor).dtype;
    return { ...typed(tensor, dtype, `${reason}, but ${misfit}`), misfit };
  }
  const isMxfp4 = scheme === mlxSchemeOf(MLX_MXFP4);
  const exact = isMxfp4 ? MLX_MXFP4 : nameWith(asked ?? gridOfView(tensor.view)?.floatType ?? floatTypeOf(tensor));
  return typed(tensor, repacks(tensor.view, exact) ? exact : nameWith(asked ?? floatTypeOf(tensor)), reason);
}

export function byType(tensor: TypedTensor, recipe: MlxRecipe): Chosen {
  const { scheme, floatType, preciseRoles, floatRoles, spared } = recipe;
  if (floatType !== undefined) {
    const isWidened = floatType === 'F32' && MAMBA_DECAY.test(tensor.name);
    const isCast = encodingOf(tensor.dtype).kind !== 'opaque' && (isWidened || !UNCAST_TENSOR.test(tensor.name));
    // A type that was asked for gets all the precision that it can hold.
    const view = { ...tensor.view, mapsInStoredType: false };
    return isCast ? typed({ ...tensor, view }, floatType, `type ${floatType}`) : tensor;
  }
  if (floatRoles?.includes(roleOfMatrix(tensor))) {
    return encodingOf(tensor.dtype).kind === 'quantized' ? typed(tensor, floatTypeOf(tensor), 'decoded') : tensor;
  }
  // The layers that draft tokens stay floats unless a rule says otherwise, as MTPLX ships them.
  if (!scheme || !isQuantizable(tensor) || MTP_TENSOR.test(tensor.name)) return asLoadable(tensor);
  if (isMatrixOf(spared, tensor)) return asLoadable(tensor);
  const isPrecise = isMatrixOf(preciseRoles, tensor) && rowLength(tensor.shape) % scheme.group === 0;
  const precise = /router|gate/.test(roleOfMatrix(tensor)) ? 'routers' : 'this matrix';
  return isPrecise
    ? withScheme(tensor, ROUTER_SCHEME, `mlx-lm's type for ${precise}`)
    : withScheme(tensor, scheme, `type ${mlxTypeName(scheme)}`);
}

function byRule(tensor: TypedTensor, rule: Rule, floatType: string | undefined): Chosen {
  const scheme = parseMlxScheme(rule.type);
  if (!scheme) return typed(tensor, rule.type, describeRule(rule));
  return withScheme(tensor, scheme, describeRule(rule), floatType);
}

function obstacle(tensor: TypedTensor, type: string, { spared }: MlxRecipe): string | undefined {
  const isTowerInput = spared !== undefined && TOWER_INPUT.test(tensor.name);
  if (!parseMlxScheme(type) || (isQuantizable(tensor) && !isTowerInput)) return undefined;
  return `matches only tensors that MLX cannot quantize, such as ${tensor.name}. Give them a float type.`;
}

function decodingWarnings(unruled: readonly TypedTensor[]): Warning[] {
  const decoded = unruled.filter(({ view, dtype }) => treatmentOf(view, dtype) === 'decoded');
  const found = `MLX cannot load them as they are, so ${describeTensors(decoded)} will be decoded to ${decoded[0]?.dtype}.`;
  return warningIf(decoded.length > 0, 'dequantized', `${found} Pass --type for another type.`);
}

/** Types are mlx-lm's, unless a rule says otherwise. A rule that quantizes passes over norms and biases. */
export function applyMlxRecipe(
  drafted: readonly TypedTensor[],
  recipe: MlxRecipe,
  options: RequantizeOptions,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const { rules } = recipe;
  const foreign = rules?.rules.find(({ type }) => !parseMlxScheme(type) && !FLOAT_TYPES.includes(type));
  if (foreign) {
    throw badRecipe(`${describeRule(foreign)}: MLX cannot hold ${foreign.type}. Use a type such as mlx-4bit or bf16.`);
  }
  const assignment = rules && assignFittingRules(rules, drafted, (tensor, type) => obstacle(tensor, type, recipe));
  const tensors = drafted.map((tensor) => {
    const rule = assignment?.ruleOf.get(tensor.name);
    return rule ? byRule(tensor, rule, recipe.floatType) : byType(tensor, recipe);
  });
  const unruled = recipe.floatType ? [] : tensors.filter(({ name }) => !assignment?.ruleOf.has(name));
  const ruleWarnings = assignment?.warnings ?? [];
  return { tensors, warnings: [...ruleWarnings, ...checkRequantizing(tensors, options), ...decodingWarnings(unruled)] };
}
