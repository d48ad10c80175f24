import type { HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { hfModel, type Model } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import type { Warning } from '../../errors.js';
import type { Architecture } from '../../models/shared/architecture.js';
import { MTP_TENSOR, mlxName, mlxSteps } from '../../models/shared/mlx.js';
import { settleMtpLayers } from '../../models/shared/mtp.js';
import { type Draft, kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf, TORCH_DTYPES } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import { constantView, viewOf } from '../../tensor/view.js';
import { Config, textConfig } from '../../text/config.js';
import { refuseHeadWithoutPlace, storedHead } from './head.js';
import { mlxSettingWarnings } from './settings.js';

/** A whole model under mlx-lm's names, with the multi-token prediction layers apart. */
export interface MlxDraft extends Draft {
  readonly model: Model;
  readonly mtp: readonly TypedTensor[];
  readonly hasHead: boolean;
}

/** MTP tensors go by name alone: their readers differ on what belongs there, and mlx-lm reads none. */
function modelWithoutMtp(checkpoint: HfCheckpoint): Model {
  const weights = new Map([...checkpoint.weights].filter(([name]) => !MTP_TENSOR.test(name)));
  const checkSettings = (architecture: Architecture, settings: Config): Warning[] =>
    checkpoint.dialect === 'hf' ? mlxSettingWarnings(architecture, settings) : [];
  const model = hfModel({ ...checkpoint, weights }, checkSettings);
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

/** Why a stored head is not needed, if it is not. Any other is kept, and the config is then written untied. */
function whyHeadIsUnused({ dialect, headIsCopy }: HfCheckpoint, { architecture, config }: Model): string | undefined {
  if (architecture.mlx.prefersStoredHead || !config.flag('tie_word_embeddings', architecture.tiedByDefault))
    return undefined;
  if (dialect === 'mlx') return 'the config ties the head to the embedding, and mlx-lm follows it';
  return headIsCopy ? 'the config ties the head to the embedding, of which it is a copy' : undefined;
}

/** Where the config asks for biases that are not stored, transformers takes zeros, and mlx-lm does not load. */
function absentBiases({ architecture, config, matches }: Model): TypedTensor[] {
  const stored = new Map(matches.map(({ rule, weights }) => [rule.hf, weights[0]]));
  const asked = architecture.tensors(config).filter(({ onlyWith }) => onlyWith && config.get(onlyWith));
  return asked
    .filter(({ hf }) => !stored.has(hf))
    .map((rule) => {
      const { dtype = 'F32' } = stored.get(architecture.embedding) ?? {};
      // Nothing is written for it, and a file's uncovered bytes are zeros of every type.
      const view = { ...constantView([]), shape: rule.shape };
      const name = mlxName(architecture.mlx, rule, config);
      return typed({ name, view }, encodingOf(dtype).floatType ?? dtype, 'zeros, as in transformers');
    });
}

/** The model as mlx-lm holds it after loading. An MLX source comes out as it is, so nothing is shifted twice. */
export function mlxDraft(checkpoint: HfCheckpoint): MlxDraft {
  refuseUndecodable(checkpoint, 'Use the original model.');
  const model = modelWithoutMtp(checkpoint);
  const head = storedHead(model);
  const reason = head && whyHeadIsUnused(checkpoint, model);
  const used = reason ? { ...model, matches: model.matches.filter(({ weights }) => weights[0] !== head) } : model;
  refuseHeadWithoutPlace(used);
  const tensors = [...translate(used, 'mlx').map(kept), ...absentBiases(model)];
  const mtp = mtpTensors(checkpoint, model);
  const declared = checkpoint.config instanceof Config ? textConfig(checkpoint.config) : model.config;
  const settled = settleMtpLayers(model.architecture, declared, checkpoint.weights.keys());
  const asLoaded = (list: TypedTensor[]): TypedTensor[] =>
    checkpoint.dialect === 'mlx' ? list : withConfiguredFloats(list, checkpoint.config);
  return {
    model,
    tensors: asLoaded(tensors),
    mtp: asLoaded(mtp),
    hasHead: storedHead(used) !== undefined,
    dropped: [...model.dropped, ...(reason ? [{ name: head.name, reason }] : [])],
    // The warning that a stored head is kept would not be true here.
    warnings: [
      ...model.warnings.filter(({ code }) => !(reason && code === 'tied-embeddings')),
      ...(mtp.length > 0 ? settled.warnings : []),
    ],
  };
}
