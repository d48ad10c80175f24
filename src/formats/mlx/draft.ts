// A model from any format as mlx-lm holds it after loading: under its names, in its layout and in its float type.
import {
  type Checkpoint,
  type GgufCheckpoint,
  type HfCheckpoint,
  locationOf,
  weightSources,
} from '../../checkpoint/checkpoint.js';
import type { Match } from '../../checkpoint/matching.js';
import { architectureOfCheckpoint, hfModel, type Model, weightWithRole, withOwnHead } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { findHead, findMappedWeight } from '../../checkpoint/tying.js';
import { refuseUndecodable } from '../../checkpoint/undecoded.js';
import { metadataString } from '../../containers/gguf/values.js';
import { throwIfAborted, type Warning, WeightsmithError } from '../../errors.js';
import { readRange, type Source } from '../../io/source.js';
import { unknownGgufArchitecture } from '../../models/index.js';
import { type Architecture, declaresTied } from '../../models/shared/architecture.js';
import { MTP_TENSOR, mlxLayoutOf, mlxSteps, runtimeOf, tensorMapOf, UNCAST_TENSOR } from '../../models/shared/mlx.js';
import { isAppendedMtp } from '../../models/shared/mtp.js';
import { ruleName } from '../../models/shared/rules.js';
import { settleMtpLayers } from '../../models/shared/settings.js';
import type { VlmLayout } from '../../models/shared/vlm.js';
import { type Draft, kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf, TORCH_DTYPES } from '../../tensor/encoding.js';
import { applySteps } from '../../tensor/rearrange.js';
import type { Step } from '../../tensor/steps.js';
import { type Span, spansOf } from '../../tensor/values.js';
import { constantView, type NamedView, viewOf } from '../../tensor/view.js';
import { valuesOfWeight, type Weight } from '../../tensor/weight.js';
import { Config, textConfig } from '../../text/config.js';
import { mainFloatType, modelFromGguf } from '../gguf/from-gguf.js';
import { withoutDenseLayers } from '../gguf/modules-from-gguf.js';
import { mlxSettingWarnings } from './config.js';

/** A whole model under mlx-lm's names, with the multi-token prediction layers apart. */
export interface MlxDraft extends Draft {
  readonly model: Model;
  readonly mtp: readonly TypedTensor[];
  readonly hasHead: boolean;
  /** Whether the source was in mlx-lm's layout already. */
  readonly isAsStored: boolean;
  /** Set where the towers are among the tensors, and the names are mlx-vlm's. */
  readonly vlm?: VlmLayout;
}

const PIECE_BYTES = 4 * 2 ** 20;
const PLACE_KEYS = ['name', 'tensor', 'file', 'offset'];

/** All that makes a weight's values, but for where its bytes lie. */
function formOf(weight: Weight): string {
  const placeless = (key: string, value: unknown): unknown => (PLACE_KEYS.includes(key) ? undefined : value);
  return JSON.stringify([weight.shape, valuesOfWeight(weight)], placeless);
}

function bytesOf(weight: Weight): Span[] {
  const { dtype, extents } = valuesOfWeight(weight);
  return extents.flatMap((extent) => spansOf(extent, dtype));
}

/** Training may have changed a single row, so a sample will not do. It stops at the first difference. */
async function areEqual(checkpoint: Checkpoint, a: Weight, b: Weight, signal?: AbortSignal): Promise<boolean> {
  if (formOf(a) !== formOf(b)) return false;
  const sources = weightSources(checkpoint);
  const piece = ({ file, offset, bytes }: Span, start: number): Promise<Uint8Array> =>
    readRange(sources.get(file) as Source, offset + start, Math.min(PIECE_BYTES, bytes - start));
  const others = bytesOf(b);
  for (const [index, span] of bytesOf(a).entries()) {
    for (let start = 0; start < span.bytes; start += PIECE_BYTES) {
      throwIfAborted(signal);
      const [left, right] = await Promise.all([piece(span, start), piece(others[index] as Span, start)]);
      if (Buffer.compare(left, right) !== 0) return false;
    }
  }
  return true;
}

/** Whether mlx-lm takes the embedding for the head, whatever is stored. */
function followsTying(architecture: Architecture, config: Config): boolean {
  const { head } = mlxLayoutOf(architecture);
  return head !== 'stored' && head !== 'needed' && declaresTied(architecture, config);
}

/**
 * A head that is stored although the config ties it may be a copy of the embedding, or may have been trained.
 * As in transformers, only the values can tell, so where it matters they are read while planning.
 */
export async function isHeadACopy(
  checkpoint: HfCheckpoint,
  signal?: AbortSignal,
  architecture = architectureOfCheckpoint(checkpoint),
): Promise<boolean> {
  const { config, weights } = checkpoint;
  if (!architecture || !followsTying(architecture, textConfig(config as Config))) return false;
  const embedding = findMappedWeight(architecture, weights, architecture.text.embedding);
  const head = findHead(architecture, weights);
  return embedding !== undefined && head !== undefined && areEqual(checkpoint, embedding, head, signal);
}

function withHeadAsLoaded(model: Model): Model {
  const { label } = model.architecture;
  const mlx = mlxLayoutOf(model.architecture);
  const head = weightWithRole(model, 'head');
  if (!head) return mlx.head === 'needed' || mlx.head === 'copy' ? withOwnHead(model) : model;
  if (mlx.head !== 'none' && mlx.head !== 'copy') return model;
  const found = `${head.source.location} has a head of its own, ${head.name}`;
  const remedy = model.architecture.text.head?.inGguf === 'none' ? '' : ' GGUF has.';
  throw new WeightsmithError(
    'unsupported',
    `${found}, and ${runtimeOf(model.architecture)}'s ${label} has no place for one.${remedy}`,
  );
}

/** What mlx-lm does to a model as it loads it. It has done so already to one that it saved. */
interface Loading {
  readonly isAsStored: boolean;
  checkSettings(architecture: Architecture, settings: Config): Warning[];
  /** For a tensor that goes by its name alone. */
  stepsOf(architecture: Architecture, name: string): readonly Step[];
  cast(tensors: TypedTensor[], config: HfCheckpoint['config'], architecture: Architecture): TypedTensor[];
  /** Why a stored head that the config ties is not needed, if it is not. */
  whyTiedHeadIsUnused(headIsCopy: boolean): string | undefined;
}

const FROM_MLX: Loading = {
  isAsStored: true,
  checkSettings: () => [],
  stepsOf: () => [],
  cast: (tensors) => tensors,
  whyTiedHeadIsUnused: () => 'the config ties the head to the embedding, and mlx-lm follows it',
};

const FROM_TRANSFORMERS: Loading = {
  isAsStored: false,
  checkSettings: mlxSettingWarnings,
  stepsOf: ({ mlx }, name) => mlxSteps(mlx, name),
  cast: withConfiguredFloats,
  whyTiedHeadIsUnused: (headIsCopy) =>
    headIsCopy ? 'the config ties the head to the embedding, of which it is a copy' : undefined,
};

/** mlx-lm passes over the MTP layers that follow the model's own. */
function withoutAppendedMtp(model: Model): Model {
  const isMtp = ({ rule }: Match): boolean => isAppendedMtp(model.architecture, model.config, ruleName(rule));
  const names = new Set(model.matches.filter(isMtp).flatMap(({ weights }) => weights.map(({ name }) => name)));
  const dropped = [...names].map((name) => ({ name, reason: 'multi-token prediction, which mlx-lm does not run' }));
  return { ...model, matches: model.matches.filter((match) => !isMtp(match)), dropped: [...model.dropped, ...dropped] };
}

/** Other MTP tensors go by name alone: their readers differ on what belongs there, and mlx-lm reads none. */
function modelWithoutMtp(checkpoint: HfCheckpoint, { checkSettings }: Loading, variant?: Architecture): Model {
  const weights = new Map([...checkpoint.weights].filter(([name]) => !MTP_TENSOR.test(name)));
  const matched = hfModel({ ...checkpoint, weights }, (family, settings) => checkSettings(variant ?? family, settings));
  const model = withoutAppendedMtp({ ...matched, architecture: variant ?? matched.architecture });
  return { ...model, warnings: model.warnings.filter(({ code }) => code !== 'mtp-layers') };
}

function mtpTensors(checkpoint: HfCheckpoint, { architecture }: Model, { stepsOf }: Loading): TypedTensor[] {
  return [...checkpoint.weights.values()].flatMap((weight) => {
    const name = MTP_TENSOR.exec(weight.name)?.[1];
    if (name === undefined) return [];
    return [kept({ name, view: applySteps(viewOf(weight), stepsOf(architecture, name)) })];
  });
}

/** The float type that the config names. mlx-lm passes over the key under which transformers 5 puts it. */
function configuredDtype(config: HfCheckpoint['config'], { mlx }: Architecture): unknown {
  if (!(config instanceof Config)) return undefined;
  const newer = mlx?.runtime === 'mlx-vlm' ? config.get('dtype') : undefined;
  return newer ?? config.get('torch_dtype') ?? config.section('text_config').get('dtype');
}

/** mlx-lm casts nearly every float to that type. */
export function withConfiguredFloats(
  tensors: readonly TypedTensor[],
  config: HfCheckpoint['config'],
  architecture: Architecture,
): TypedTensor[] {
  const named = configuredDtype(config, architecture);
  const [configured] = [...TORCH_DTYPES].find(([dtype, torchName]) => torchName === named && dtype !== 'F64') ?? [];
  return tensors.map((tensor) => {
    const isCastable = encodingOf(tensor.dtype).kind === 'float' && !UNCAST_TENSOR.test(tensor.name);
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

/** Where the config asks for biases that are not stored, transformers takes zeros, and mlx-lm does not load. */
function absentBiases(model: Model): TypedTensor[] {
  const { architecture, config, matches } = model;
  const stored = new Set(matches.map(({ rule }) => ruleName(rule)));
  const asked = tensorMapOf(architecture, config).filter(({ onlyWith }) => onlyWith && config.get(onlyWith));
  const { dtype = 'F32' } = weightWithRole(model, 'embedding') ?? {};
  return asked
    .filter((rule) => !stored.has(ruleName(rule)))
    .map(({ mlx, shapes: [shape = []], role }) => {
      // Nothing is written for it, and a file's uncovered bytes are zeros of every type.
      const zeros = { name: mlx.written.names[0] as string, view: { ...constantView([]), shape }, role };
      return typed(zeros, encodingOf(dtype).floatType ?? dtype, 'zeros, as in transformers');
    });
}

/**
 * The model as mlx-lm holds it after loading. An MLX source comes out as it is, so nothing is shifted twice.
 * `variant` is its family as another library has it.
 */
export function mlxDraft(checkpoint: HfCheckpoint, headIsCopy = false, variant?: Architecture): MlxDraft {
  const loading = checkpoint.dialect === 'mlx' ? FROM_MLX : FROM_TRANSFORMERS;
  refuseUndecodable(checkpoint, 'Use the original model.');
  const model = modelWithoutMtp(checkpoint, loading, variant);
  const head = weightWithRole(model, 'head');
  // Any other head is kept, and the config is then written untied.
  const reason = head && followsTying(model.architecture, model.config) && loading.whyTiedHeadIsUnused(headIsCopy);
  const matches = model.matches.filter(({ weights }) => !reason || weights[0] !== head);
  const used = withHeadAsLoaded({ ...model, matches });
  const tensors = [...translate(used, 'mlx').map(kept), ...absentBiases(model)];
  const mtp = mtpTensors(checkpoint, model, loading);
  const isCopied = model.architecture.mlx?.head === 'copy';
  const declared = checkpoint.config instanceof Config ? textConfig(checkpoint.config) : model.config;
  const settled = settleMtpLayers(model.architecture, declared, checkpoint.weights.keys());

  return {
    model,
    tensors: loading.cast(tensors, checkpoint.config, model.architecture),
    mtp: loading.cast(mtp, checkpoint.config, model.architecture),
    isAsStored: loading.isAsStored,
    hasHead: !isCopied && weightWithRole(used, 'head') !== undefined,
    dropped: [...model.dropped, ...(reason && !isCopied ? [{ name: head.name, reason }] : [])],
    // The warning that a stored head is kept would not be true here.
    warnings: [
      ...model.warnings.filter(({ code }) => !(reason && code === 'tied-embeddings')),
      ...(mtp.length > 0 ? settled.warnings : []),
    ],
  };
}

/** As from a folder, the experts of MTP layers stay apart. */
function mlxViews(model: Model): NamedView[] {
  return model.matches.flatMap((match) => {
    const staysApart = match.rule.experts && MTP_TENSOR.test(ruleName(match.rule));
    return translate({ ...model, matches: [match] }, staysApart ? 'hf' : 'mlx');
  });
}

/** ggml's scales are F16, which keeps three more bits of a decoded value than BF16. */
function floatTypeFor({ architecture }: Model, tensors: readonly TypedTensor[]): string {
  if (tensors.some(({ dtype }) => encodingOf(dtype).kind === 'quantized')) {
    return architecture.text.overflows?.includes('F16') ? 'BF16' : 'F16';
  }
  const main = mainFloatType(tensors);
  return main === 'F64' ? 'F32' : main;
}

/** A GGUF's model under mlx-lm's names, in one float type: a single F32 norm would make MLX compute in F32. */
export function ggufMlxDraft(checkpoint: GgufCheckpoint): MlxDraft {
  const stored = modelFromGguf(checkpoint);
  if (!stored) {
    const name = metadataString(checkpoint.metadata, 'general.architecture');
    throw unknownGgufArchitecture(locationOf(checkpoint), name);
  }
  if (withoutDenseLayers(stored).matches.length < stored.matches.length) {
    const found = `${locationOf(checkpoint)} has dense layers after its pooling, which mlx-lm cannot run.`;
    throw new WeightsmithError('unsupported', `${found} Convert it with --to hf, for sentence-transformers.`);
  }
  const loaded = withHeadAsLoaded(withoutAppendedMtp(stored));
  const hasHead = weightWithRole(loaded, 'head') !== undefined;
  const model = { ...loaded, config: stored.config.with({ tie_word_embeddings: !hasHead }) };
  const asStored = mlxViews(model).map(kept);
  const floatType = floatTypeFor(model, asStored);
  const all = asStored.map((tensor) =>
    tensor.dtype === floatType || UNCAST_TENSOR.test(tensor.name)
      ? tensor
      : typed(tensor, floatType, "the model's float type"),
  );
  return {
    model,
    tensors: all.filter(({ name }) => !MTP_TENSOR.test(name)),
    mtp: all.filter(({ name }) => MTP_TENSOR.test(name)),
    hasHead,
    isAsStored: false,
    dropped: model.dropped,
    warnings: model.warnings,
  };
}

/**
 * Shapes fix only the product of bits and group size, so 8 bits in groups of 32 pass for 4 in groups of 64.
 * Where the model is whole and has a tensor map, each matrix's width tells them apart.
 */
export function checkAffineShapes(checkpoint: HfCheckpoint): void {
  if (![...checkpoint.weights.values()].some(({ subtensors }) => subtensors)) return;
  try {
    mlxDraft(checkpoint);
  } catch (error) {
    if (!(error instanceof WeightsmithError) || error.code === 'bad-shape') throw error;
  }
}
