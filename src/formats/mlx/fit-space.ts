// The MLX models among which `fit` chooses.

import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { MTP_TENSOR } from '../../models/shared/mlx.js';
import { textNameIn } from '../../models/shared/vlm.js';
import {
  AFFINE_BITS,
  AFFINE_GROUPS,
  AFFINE_TYPES_HELP,
  type AffineScheme,
  affineTypeName,
  parseAffineScheme,
  parseMlxScheme,
} from '../../quant/mlx/index.js';
import { floatTypeOf, type TypedTensor } from '../../tensor/draft.js';
import { encodingOf, FLOAT_TYPES } from '../../tensor/encoding.js';
import { isMatrixOf } from '../../tensor/roles.js';
import type { NamedView } from '../../tensor/view.js';
import type { Fitting, Guidance, Space, Target } from '../shared/format.js';
import { weighingOf } from '../shared/weighted.js';
import type { MlxDraft } from './draft.js';
import { byType, isQuantizable } from './types.js';
import { draftOf, modelOfDraft, planMlxDraft } from './write.js';

const AFFINE_TYPES = AFFINE_BITS.flatMap((bits) => AFFINE_GROUPS.map((group) => affineTypeName({ bits, group })));
const UNIFORM_TYPES = AFFINE_BITS.map((bits) => `mlx-${bits}bit`);

/** By MLX's names. Experts that MLX keeps apart all stand for their stack. */
function ggufViews(model: Model, vlm: MlxDraft['vlm']): Map<string, NamedView> {
  const pairs = model.matches.flatMap((match) => {
    const alone = { ...model, matches: [match] };
    const [inGguf] = translate(alone, 'gguf');
    return translate(alone, 'mlx').map(
      ({ name }) => [vlm ? textNameIn(vlm, 'mlx', name) : name, inGguf as NamedView] as const,
    );
  });
  return new Map(pairs);
}

async function space(
  checkpoint: Checkpoint,
  target: Target,
  { matrix, signal }: Omit<Guidance, 'rules'>,
): Promise<Space> {
  const draft = await draftOf(checkpoint, target, true, signal);
  const { tensors, whole } = draft;
  const { preciseRoles, floatRoles, spared } = draft.layout ?? {};
  const model = modelOfDraft(checkpoint, draft);
  const weighing = matrix && weighingOf(model, 'mlx', matrix);
  const inGguf = model && ggufViews(model, whole?.vlm);

  function dtypeUnder(tensor: TypedTensor, type: string): string | undefined {
    const scheme = parseMlxScheme(type);
    if (!scheme) return type;
    const { dtype, misfit } = byType(tensor, { scheme, preciseRoles, floatRoles, spared });
    return misfit === undefined ? dtype : undefined;
  }

  const typesUnder = (scheme: AffineScheme | undefined): Map<string, string> =>
    new Map(tensors.map((tensor) => [tensor.name, byType(tensor, { scheme, preciseRoles, floatRoles, spared }).dtype]));
  return {
    tensors,
    alignment: 1,
    refines: true,
    importanceOf: ({ name }) => weighing?.lookup?.(name),
    isQuantizable: (tensor) =>
      isQuantizable(tensor) &&
      !MTP_TENSOR.test(tensor.name) &&
      !isMatrixOf(spared, tensor) &&
      encodingOf(tensor.view.dtype).decodes,
    defaultTypes: (tensor) => [...AFFINE_TYPES, floatTypeOf(tensor)],
    dtypeUnder,
    fallback: floatTypeOf,
    lacksImportance: () => false,
    inGguf: ({ name }) => inGguf?.get(name),
    presets: () => new Map(UNIFORM_TYPES.map((type) => [type, typesUnder(parseAffineScheme(type))])),
    plan: (rules) => planMlxDraft(checkpoint, draft, target, rules, weighing),
  };
}

export const mlxFitting: Fitting = {
  typesHelp: `f32, f16, bf16 and ${AFFINE_TYPES_HELP}`,
  canWrite: (type) => parseMlxScheme(type) !== undefined || FLOAT_TYPES.includes(type),
  space,
};
