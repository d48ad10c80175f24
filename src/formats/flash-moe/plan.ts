// Plans a flash-moe pack: the blob of dense weights with its manifest, a file of experts for each layer, and the tokenizer.

import { type HfCheckpoint, originOf } from '../../checkpoint/checkpoint.js';
import { withOwnHead } from '../../checkpoint/model.js';
import {
  BLOB_NAME,
  blobLayout,
  ENGINE_QUANTIZATION,
  expertFolder,
  expertIndexText,
  expertModule,
  layerFileName,
  layerLayout,
  layoutText,
  MANIFEST_NAME,
  manifestText,
  PROJECTIONS,
  TOKENIZER_NAME,
  VOCABULARY_NAME,
} from '../../containers/flat.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { withoutHome } from '../../io/local.js';
import { hasFullAttention } from '../../models/shared/layers.js';
import { ropeParameters } from '../../models/shared/rope.js';
import { layerNumbers } from '../../models/shared/rules.js';
import { literalFile, type Plan, type PlannedFile } from '../../plan/plan.js';
import { affineName, affineOf } from '../../quant/mlx/index.js';
import type { ImportanceMatrix } from '../../recipes/importance.js';
import { checkConvertible, droppedWarnings, isRequantized, kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf, rowLength } from '../../tensor/encoding.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { sourceNames } from '../../tensor/view.js';
import type { Weight } from '../../tensor/weight.js';
import type { Config } from '../../text/config.js';
import type { JsonObject } from '../../text/json.js';
import { pythonFloat } from '../../text/json-document.js';
import { compareBytewise } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import { readFlashTokenizer } from '../../tokenizers/index.js';
import { mlxConfig } from '../mlx/config.js';
import { type MlxDraft, mlxDraft } from '../mlx/draft.js';
import { isQuantizable } from '../mlx/types.js';
import { planSideFiles } from '../shared/side-files.js';
import { weighingOf, weighted } from '../shared/weighted.js';
import { PACK_PREFIX } from './open.js';

const isExpertStack = ({ name }: { readonly name: string }): boolean => name.includes('.switch_mlp.');

/** The engine decodes in f32, so those are the values that narrower codes should come close to. */
function asEngineReads(tensor: TypedTensor): TypedTensor {
  const affine = affineOf(tensor.view.dtype);
  if (!affine) return tensor;
  return { ...tensor, view: { ...tensor.view, dtype: affineName({ ...affine, arithmetic: 'FLASH' }) } };
}

function engineType(tensor: TypedTensor, expertBits: number): TypedTensor {
  const { name, shape, view } = tensor;
  const { bits: usualBits, group, floatType } = ENGINE_QUANTIZATION;
  const as = (dtype: string): TypedTensor =>
    dtype === view.dtype ? kept(tensor) : typed(tensor, dtype, 'as the engine needs');
  if (!isQuantizable(tensor)) return as(name.endsWith('A_log') ? 'F32' : floatType);
  if (rowLength(shape) % group !== 0) {
    const found = `Tensor ${name} has rows of ${rowLength(shape)}, and flash-moe needs multiples of ${group}.`;
    throw new WeightsmithError('unsupported', `${found} This model cannot be packed.`);
  }
  const affine = { bits: isExpertStack(tensor) ? expertBits : usualBits, group, floatType };
  const dtype = affineName({ ...affine, arithmetic: 'MLX' });
  if (affine.bits === usualBits || dtype === view.dtype) return as(dtype);
  return typed(asEngineReads(tensor), affineName({ ...affine, arithmetic: 'FLASH' }), `--expert-bits ${expertBits}`);
}

/** Reports each weight that had another encoding, unless quantizing floats is just what was asked for. */
function conversionWarnings(tensors: readonly TypedTensor[], quantizesOnRequest: boolean): Warning[] {
  const isQuantized = (dtype: string): boolean => encodingOf(dtype).kind === 'quantized';
  const wasAskedFor = ({ view, dtype }: TypedTensor): boolean =>
    quantizesOnRequest && isQuantized(dtype) && !isQuantized(view.dtype);
  const changed = tensors.filter((tensor) => tensor.dtype !== tensor.view.dtype && !wasAskedFor(tensor));
  const changeOf = ({ view, dtype }: TypedTensor): string => `${view.dtype} to ${dtype}`.replaceAll('FLASH', 'MLX');
  return [...groupBy(changed, changeOf)].map(([change, members]) => ({
    code: isRequantized(members[0]) ? 'requantize' : 'converted',
    message: `For flash-moe's engine, ${describeTensors(members)} will go from ${change}.`,
  }));
}

/** The `config` of model_weights.json, in flash-moe's order. `config` has every setting filled in. */
function engineConfig(config: Config): JsonObject {
  const sizes = (...keys: readonly string[]): JsonObject =>
    Object.fromEntries(keys.map((key) => [key, config.size(key)]));
  const period = config.size('full_attention_interval');
  const rope = ropeParameters(config);
  return {
    ...sizes('hidden_size', 'num_hidden_layers', 'num_attention_heads', 'num_key_value_heads'),
    ...sizes('head_dim', 'vocab_size'),
    rms_norm_eps: pythonFloat(config.number('rms_norm_eps')),
    ...sizes('num_experts', 'num_experts_per_tok', 'moe_intermediate_size', 'shared_expert_intermediate_size'),
    ...sizes('full_attention_interval', 'linear_num_value_heads', 'linear_num_key_heads', 'linear_key_head_dim'),
    linear_value_head_dim: config.size('linear_value_head_dim', config.size('linear_key_head_dim')),
    ...sizes('linear_conv_kernel_dim'),
    partial_rotary_factor: pythonFloat(rope.number('partial_rotary_factor', config.number('partial_rotary_factor'))),
    rope_theta: pythonFloat(rope.number('rope_theta')),
    layer_types: layerNumbers(config, 'num_hidden_layers').map((layer) =>
      hasFullAttention(layer, period) ? 'full_attention' : 'linear_attention',
    ),
  };
}

const INDEX_NAME = 'expert_index.json';

/** Each layer's three stacks, in the engine's order. */
type Layers = readonly (readonly TypedTensor[])[];

function stacksByLayer(stacks: readonly TypedTensor[], layers: readonly number[]): Layers {
  const byName = new Map(stacks.map((stack) => [stack.name, stack]));
  return layers.map((layer) =>
    PROJECTIONS.map((projection) => byName.get(`${expertModule(layer, projection)}.weight`) as TypedTensor),
  );
}

function expertFiles(layers: Layers, bits: number): PlannedFile[] {
  const files = layers.map((stacks, layer) => ({
    name: layerFileName(bits, layer),
    ...layerLayout(stacks.flatMap(storedTensors)),
  }));
  const layout = layoutText(files[0]?.tensors ?? [], files.length);
  return [...files, literalFile(`${expertFolder(bits)}/layout.json`, layout)];
}

/** The source's own subtensors of each layer, if they lie just as the engine's scripts expect them. */
function subtensorsInSource({ weights }: HfCheckpoint, layers: Layers): Weight[][] | undefined {
  const subtensorsOf = ({ name, dtype }: TypedTensor): readonly Weight[] => {
    const stored = weights.get(PACK_PREFIX + name);
    return (stored?.dtype === dtype && stored.subtensors) || [];
  };
  const isAsStored = layers.flat().every((stack) => subtensorsOf(stack).length > 0);
  return isAsStored ? layers.map((stacks) => stacks.flatMap(subtensorsOf)) : undefined;
}

/** As flash-moe's does, it points into the source's shards. Where those do not hold the experts as packed, it points into the pack. */
function expertIndexFile(checkpoint: HfCheckpoint, layers: Layers, packed: readonly PlannedFile[]): PlannedFile[] {
  const inSource = subtensorsInSource(checkpoint, layers)?.map((subtensors) =>
    subtensors.map((subtensor) => ({ ...subtensor, file: subtensor.source.name })),
  );
  // flash-moe's script opens this path as it stands, from any folder, and expands no `~`.
  const modelPath = checkpoint.folder.path;
  if (inSource && modelPath !== undefined) return [literalFile(INDEX_NAME, expertIndexText(modelPath, inSource))];
  const inPack = packed
    .filter(({ tensors }) => tensors.length > 0)
    .map(({ name, tensors }) => tensors.map((tensor) => ({ ...tensor, file: name })));
  return inPack.length > 0 ? [literalFile(INDEX_NAME, expertIndexText('.', inPack))] : [];
}

interface PackRequest {
  readonly experts: boolean;
  readonly expertBits: number;
  readonly quantizesOnRequest: boolean;
  readonly matrix: ImportanceMatrix | undefined;
  readonly signal: AbortSignal | undefined;
}

/** Under the engine's names, and with a head, which it always loads. */
function engineTensors({ tensors, hasHead, model }: MlxDraft): { tensors: TypedTensor[]; warnings: Warning[] } {
  const { embedding, head } = model.architecture.text;
  const stripped = tensors.map((tensor) => ({ ...tensor, name: tensor.name.slice(PACK_PREFIX.length) }));
  const tied = hasHead ? undefined : stripped.find(({ name }) => name === embedding);
  if (!tied || !head) return { tensors: stripped, warnings: [] };
  const message = 'The engine cannot tie its head to the embedding, so that matrix is stored twice.';
  const copy: TypedTensor = { ...tied, name: head.name, role: 'head' };
  return { tensors: [...stripped, copy], warnings: [{ code: 'tied-embeddings', message }] };
}

function leftOut(tensors: readonly TypedTensor[], reason: string): Plan['dropped'] {
  return [...new Set(tensors.flatMap(({ view }) => sourceNames(view)))].map((name) => ({ name, reason }));
}

/** The config of the MLX model that the pack holds, so that it can be converted back. */
function packConfig(checkpoint: HfCheckpoint, draft: MlxDraft, tensors: readonly TypedTensor[]): string | undefined {
  const text = mlxConfig(checkpoint, {
    draft: { ...draft, hasHead: true },
    tensors: tensors.map((tensor) => ({ ...tensor, name: PACK_PREFIX + tensor.name })),
    scheme: ENGINE_QUANTIZATION,
    floatType: ENGINE_QUANTIZATION.floatType,
  });
  // The pack holds no layers for multi-token prediction.
  return text?.replace(/("mtp_num_hidden_layers": )\d+/g, (_, key: string) => `${key}0`);
}

export async function planPack(
  checkpoint: HfCheckpoint,
  { experts, expertBits, quantizesOnRequest, matrix, signal }: PackRequest,
): Promise<Plan> {
  const { folder } = checkpoint;
  const shownSource = folder.path === undefined ? originOf(checkpoint) : withoutHome(folder.location);
  const draft = mlxDraft(checkpoint);
  const { config } = draft.model;
  const named = engineTensors(draft);
  const { tensors, warnings: gaps } = weighted(
    named.tensors.map((tensor) => engineType(tensor, expertBits)),
    matrix && weighingOf(withOwnHead(draft.model), 'mlx', matrix),
  );
  checkConvertible(tensors);

  const dense = tensors.filter((tensor) => !isExpertStack(tensor));
  const stored = dense.flatMap(storedTensors).sort((a, b) => compareBytewise(a.name, b.name));
  const blob = { name: BLOB_NAME, ...blobLayout(stored) };
  const layers = stacksByLayer(tensors.filter(isExpertStack), layerNumbers(config, 'num_hidden_layers'));
  const packed = experts ? expertFiles(layers, expertBits) : [];
  const { tokenizer, vocabulary } = await readFlashTokenizer(folder, config.size('vocab_size'), signal);
  const side = await planSideFiles(checkpoint, packConfig(checkpoint, draft, tensors));
  const dropped = [
    ...draft.dropped,
    ...leftOut(draft.mtp, 'the engine does no multi-token prediction'),
    ...leftOut(experts ? [] : layers.flat(), '--no-experts'),
  ];
  const converted = conversionWarnings(experts ? tensors : dense, quantizesOnRequest);
  return {
    files: [
      blob,
      literalFile(MANIFEST_NAME, manifestText(shownSource, { tensors: blob.tensors, config: engineConfig(config) })),
      ...packed,
      ...expertIndexFile(checkpoint, layers, packed),
      literalFile(TOKENIZER_NAME, tokenizer),
      literalFile(VOCABULARY_NAME, vocabulary),
      ...side.files,
    ],
    dropped,
    warnings: [
      ...draft.warnings,
      ...named.warnings,
      ...droppedWarnings(dropped),
      ...converted,
      ...gaps,
      ...side.warnings,
    ],
    keepsNonFinite: false,
  };
}
