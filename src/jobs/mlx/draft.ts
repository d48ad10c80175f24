import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { type Dropped, hfModel, type Model } from '../../checkpoint/model.js';
import { refuseUndecodable } from '../../checkpoint/packed.js';
import { encodingOf } from '../../encodings/registry.js';
import { TORCH_DTYPES } from '../../encodings/torch-dtypes.js';
import { WeightsmithError } from '../../errors.js';
import { Config, textConfig } from '../../models/config.js';
import { MTP_TENSOR, mlxName, mlxSteps } from '../../models/mlx.js';
import { settleMtpLayers } from '../../models/mtp.js';
import { applySteps } from '../../plan/rearrange.js';
import { translate } from '../../plan/translate.js';
import { viewOf } from '../../plan/view.js';
import { type Draft, kept, type TypedTensor, typed } from '../draft.js';

/** A whole model under mlx-lm's names, with the multi-token prediction layers apart. */
export interface MlxDraft extends Draft {
  readonly model: Model;
  readonly mtp: readonly TypedTensor[];
  readonly hasHead: boolean;
}

/** MTP tensors go by name alone: their readers differ on what belongs there, and mlx-lm reads none. */
function modelWithoutMtp(checkpoint: HfCheckpoint): Model {
  const weights = new Map([...checkpoint.weights].filter(([name]) => !MTP_TENSOR.test(name)));
  const model = hfModel({ ...checkpoint, weights });
  return { ...model, warnings: model.warnings.filter(({ code }) => code !== 'mtp-layers') };
}

function mtpTensors(checkpoint: HfCheckpoint, { architecture }: Model): TypedTensor[] {
  return [...checkpoint.weights.values()].flatMap((weight) => {
    const name = MTP_TENSOR.exec(weight.name)?.[1];
    if (name === undefined) return [];
    const steps = checkpoint.dialect === 'mlx' ? [] : mlxSteps(architecture.mlx, name);
    return [kept({ name, view: applySteps(viewOf(weight), steps) })];
  });
}

/** mlx-lm casts every float but A_log to the type that the config names, and looks for it under these two keys alone. */
function withConfiguredFloats(tensors: readonly TypedTensor[], config: HfCheckpoint['config']): TypedTensor[] {
  const named =
    config instanceof Config ? (config.get('torch_dtype') ?? config.section('text_config').get('dtype')) : undefined;
  const [configured] = [...TORCH_DTYPES].find(([dtype, torchName]) => torchName === named && dtype !== 'F64') ?? [];
  return tensors.map((tensor) => {
    const isCastable = encodingOf(tensor.dtype).kind === 'float' && !tensor.name.endsWith('A_log');
    return configured && isCastable && configured !== tensor.dtype
      ? typed(shiftedAsStored(tensor), configured, "config.json's dtype")
      : tensor;
  });
}

/** mlx-lm shifts a norm in the type that it was stored in, and casts it afterwards. */
function shiftedAsStored(tensor: TypedTensor): TypedTensor {
  const { view } = tensor;
  const rounds = view.map !== undefined && ['F16', 'BF16'].includes(view.dtype);
  return rounds ? { ...tensor, view: { ...view, mapsInStoredType: true } } : tensor;
}

/** A stored head that mlx-lm would pass over. */
export function unusedHead(model: Model): { name: string; dropped: Dropped } | undefined {
  const { architecture, config, matches } = model;
  const head = matches.find(({ rule }) => rule.hf === architecture.head);
  const isTied = config.flag('tie_word_embeddings', architecture.tiedByDefault);
  if (!head?.weights[0] || architecture.mlx.prefersStoredHead || !(isTied || architecture.mlx.isAlwaysTied))
    return undefined;
  const [{ name, source }] = head.weights;
  if (!isTied) {
    throw new WeightsmithError(
      'unsupported',
      `${source.location} has a head of its own, ${name}, and mlx-lm's ${architecture.label} has no place for one.`,
    );
  }
  return {
    name: mlxName(architecture.mlx, head.rule, config),
    dropped: { name, reason: 'the config ties the head to the embedding, and mlx-lm follows it' },
  };
}

/** The model as mlx-lm holds it after loading. An MLX source comes out as it is, so nothing is shifted twice. */
export function mlxDraft(checkpoint: HfCheckpoint): MlxDraft {
  refuseUndecodable(checkpoint, 'Use the original model.');
  const model = modelWithoutMtp(checkpoint);
  const head = unusedHead(model);
  const tensors = translate(model, 'mlx')
    .filter(({ name }) => name !== head?.name)
    .map(kept);
  const mtp = mtpTensors(checkpoint, model);
  const declared = checkpoint.config instanceof Config ? textConfig(checkpoint.config) : model.config;
  const settled = settleMtpLayers(model.architecture, declared, checkpoint.weights.keys());
  const asLoaded = (list: TypedTensor[]): TypedTensor[] =>
    checkpoint.dialect === 'mlx' ? list : withConfiguredFloats(list, checkpoint.config);
  return {
    model,
    tensors: asLoaded(tensors),
    mtp: asLoaded(mtp),
    hasHead: !head && model.matches.some(({ rule }) => rule.hf === model.architecture.head),
    dropped: [...model.dropped, ...(head ? [head.dropped] : [])],
    // The warning that a stored head is kept would not be true here.
    warnings: [
      ...model.warnings.filter(({ code }) => !(head && code === 'tied-embeddings')),
      ...(mtp.length > 0 ? settled.warnings : []),
    ],
  };
}
