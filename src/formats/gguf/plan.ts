// Plans a drafted GGUF as llama-quantize would write it: prunes layers, chooses types, and lays out the shards.

import {
  arrayHead,
  DEFAULT_ALIGNMENT,
  type GgufMetadata,
  MAX_NAME_BYTES,
  scalarValue,
} from '../../containers/gguf/values.js';
import { ggufHeader, ggufShardName, isSplitKey, shardMetadata, withCountLast } from '../../containers/gguf/write.js';
import { alignUp } from '../../containers/stored-tensor.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { groupBy } from '../../group-by.js';
import { fillShards, type Plan, type PlannedFile } from '../../plan/plan.js';
import { GGML_TYPE_IDS, GGML_TYPES } from '../../quant/ggml/index.js';
import { type Chosen, checkRequantizing, type RequantizeOptions } from '../../quant/requantize.js';
import { type Recipe, TypeChooser } from '../../recipes/choose.js';
import type { ImportanceMatrix } from '../../recipes/importance.js';
import { inLoaderOrder, layerOf, modelTraits } from '../../recipes/mix.js';
import { findPreset, type ModelTraits } from '../../recipes/presets.js';
import { badRecipe, describeRule } from '../../recipes/rules.js';
import { checkConvertible, type Draft, droppedWarnings, type TypedTensor, tensorBytes } from '../../tensor/draft.js';
import { valueCount } from '../../tensor/encoding.js';
import { repacks } from '../../tensor/repack.js';
import { describeTensors, listSome } from '../../text/phrases.js';
import { applyImportance, importanceMetadata } from './importance.js';
import { abortWarnings } from './runnable.js';

/** By bytes of tensor data in each shard, or into the source's own shards, given by their names. */
type Split = { readonly maxBytes: number } | { readonly likeFiles: readonly string[] };

export interface GgufDraft extends Draft {
  readonly metadata: GgufMetadata;
  /** Set where the source is a GGUF, whose order and file type a plain copy keeps. */
  readonly isLaidOut?: boolean;
}

interface GgufRequest extends RequantizeOptions {
  /** The output file's name. */
  readonly name: string;
  /** Without one, tensors keep their order and shapes, and the metadata its file type. */
  readonly recipe?: Recipe;
  /** `general.file_type`, where the recipe has no preset. By default that of the largest tensor, repacked ones first. */
  readonly fileType?: number;
  /** With the name under which the metadata notes it. */
  readonly importance?: { readonly matrix: ImportanceMatrix; readonly label: string };
  readonly refine?: boolean;
  readonly overrides?: GgufMetadata;
  readonly prunedLayers?: readonly number[];
  readonly split?: Split;
  readonly allowNonFinite?: boolean;
  readonly dryRun?: boolean;
  readonly followsB9222?: boolean;
}

interface Pruned extends Draft {
  /** How many layers are left. */
  readonly layers: number;
}

/** Drops whole layers and closes up the numbers of the rest. */
export function pruneLayers(all: readonly TypedTensor[], pruned: readonly number[]): Pruned {
  const layers = new Set(all.map(({ name }) => layerOf(name)));
  const present = [...layers].filter((layer) => layer >= 0).sort((a, b) => a - b);
  const absent = pruned.find((layer) => !present.includes(layer));
  if (absent !== undefined) {
    const message = `--prune-layers names layer ${absent}, but the model has ${present.length} layers, counted from 0.`;
    throw new WeightsmithError('usage', message);
  }
  const remaining = present.filter((layer) => !pruned.includes(layer));
  const isPruned = ({ name }: TypedTensor): boolean => pruned.includes(layerOf(name));
  const renumbered = (name: string): string => name.replace(/^blk\.\d+/, `blk.${remaining.indexOf(layerOf(name))}`);
  const movesLayers = remaining.some((layer, index) => layer !== index);
  // b9222 looks each tensor's data up under its new name.
  const message =
    'The named layers are removed and later ones move down, as in llama-quantize v0.9.0. b9222 differs: it always drops the weights of the last layers.';
  return {
    tensors: all
      .filter((tensor) => !isPruned(tensor))
      .map((tensor) => ({ ...tensor, name: renumbered(tensor.name), measuredAs: tensor.name })),
    dropped: all.filter(isPruned).map(({ name }) => ({ name, reason: 'their layers were pruned' })),
    layers: remaining.length,
    warnings: warningIf(movesLayers, 'layers-renumbered', message),
  };
}

/** Like llama-quantize, pruning leaves alone a setting that lists a value for each layer. */
function unprunedListWarnings(metadata: GgufMetadata, { architecture, layers }: ModelTraits): Warning[] {
  const lists = [...metadata].filter(([key, { type }]) => key.startsWith(`${architecture}.`) && type === 'array');
  const keys = lists.filter(([, { bytes }]) => arrayHead(bytes).length === layers).map(([key]) => key);
  const found = `The pruned layers still have their values in ${listSome(keys)}, so llama.cpp will refuse or misread the file.`;
  return warningIf(keys.length > 0, 'unpruned-setting', `${found} Take them out with \`weightsmith meta\`.`);
}

const trainedFor = (dtype: string): string | undefined => GGML_TYPES.get(dtype)?.trainedFor;

function trainingWarnings(tensors: readonly TypedTensor[]): Warning[] {
  const coarsened = tensors.filter(({ dtype, view }) => trainedFor(dtype) && !trainedFor(view.dtype));
  return [...groupBy(coarsened, ({ dtype }) => dtype)].map(([dtype, members]) => ({
    code: 'needs-training',
    message: `${describeTensors(members)} will be ${dtype}, which is for models trained with ${trainedFor(dtype)} weights. Any other model will give nonsense. The receipt has each tensor's error, which is near 0 if the type suits it.`,
  }));
}

/** Gives each tensor its type, deciding in the order given. */
function applyRecipe(
  drafted: readonly TypedTensor[],
  model: ModelTraits,
  request: GgufRequest,
): Omit<Draft, 'dropped'> {
  const { recipe = {} } = request;
  const foreign = recipe.rules?.rules.find(({ type }) => !GGML_TYPE_IDS.has(type));
  if (foreign) {
    const fault = 'GGUF cannot hold MLX types or those of bitsandbytes. Use a ggml type such as q4_k.';
    throw badRecipe(`${describeRule(foreign)}: ${fault}`);
  }
  const chooser = new TypeChooser(recipe, model, drafted);
  const tensors = drafted.map((tensor): Chosen => ({ ...tensor, ...chooser.next(tensor) }));
  const warnings = [...chooser.warnings(), ...checkRequantizing(tensors, request), ...trainingWarnings(tensors)];
  return { tensors, warnings };
}

/** GGUF counts shards in 16 bits. */
const MAX_SHARDS = 65_535;

function checkName({ name }: TypedTensor): void {
  const bytes = Buffer.byteLength(name);
  if (bytes <= MAX_NAME_BYTES) return;
  const found = `Tensor ${name} has a name of ${bytes} bytes, and llama.cpp loads at most ${MAX_NAME_BYTES}.`;
  throw new WeightsmithError('name-too-long', `${found} Rename it, or write safetensors instead.`);
}

function shardsOf(tensors: readonly TypedTensor[], split: Split | undefined): (readonly TypedTensor[])[] {
  if (!split) return [tensors];
  if ('maxBytes' in split)
    return fillShards(tensors, (tensor) => alignUp(tensorBytes(tensor), DEFAULT_ALIGNMENT), split.maxBytes);
  const byFile = groupBy(tensors, ({ view }) => view.extents[0]?.file ?? split.likeFiles[0] ?? '');
  return split.likeFiles.map((file) => byFile.get(file) ?? []);
}

/** Lays the tensors out in one file called `name`, or in numbered shards named after it. */
function ggufFiles(
  name: string,
  metadata: GgufMetadata,
  tensors: readonly TypedTensor[],
  split: Split | undefined,
): PlannedFile[] {
  tensors.forEach(checkName);
  const shards = shardsOf(tensors, split);
  if (shards.length > MAX_SHARDS)
    throw new WeightsmithError('usage', `A GGUF can have ${MAX_SHARDS} parts at most. Raise --max-shard-size.`);
  const keepsSplit = split !== undefined && 'likeFiles' in split;
  return shards.map((members, shard) => {
    const own = shards.length > 1 ? shardMetadata(metadata, shard, shards.length, tensors.length) : metadata;
    return {
      // llama-quantize numbers even a lone shard when it keeps the split.
      name: shards.length > 1 || keepsSplit ? ggufShardName(name, shard, shards.length) : name,
      ...ggufHeader(keepsSplit ? own : withCountLast(own), members),
    };
  });
}

export const QUANTIZATION_VERSION = 2;

function fileTypeKeys(tensors: readonly TypedTensor[], { recipe, fileType }: GgufRequest): GgufMetadata {
  if (!recipe) return new Map();
  const repacked = tensors.filter(({ view, dtype }) => repacks(view, dtype));
  const telling = repacked.length > 0 ? repacked : tensors;
  const [largest] = telling.toSorted((a, b) => valueCount(b.shape) - valueCount(a.shape));
  const type = recipe.preset?.fileType ?? fileType ?? findPreset(largest?.dtype ?? '')?.fileType;
  const keys = new Map([['general.quantization_version', scalarValue('uint32', QUANTIZATION_VERSION)]]);
  return type === undefined ? keys : keys.set('general.file_type', scalarValue('uint32', type));
}

/** As llama.cpp does, this moves each key that it sets to the end. */
function withKeys(base: GgufMetadata, ...changes: readonly (GgufMetadata | undefined)[]): GgufMetadata {
  const metadata = new Map([...base].filter(([key]) => !isSplitKey(key)));
  for (const [key, value] of changes.flatMap((change) => [...(change ?? [])])) {
    metadata.delete(key);
    metadata.set(key, value);
  }
  return metadata;
}

/** ggml knows no outer dimensions of 1, so llama-quantize writes none. */
function squeezed(tensor: TypedTensor): TypedTensor {
  const first = tensor.shape.findIndex((size) => size !== 1);
  return { ...tensor, shape: tensor.shape.slice(first) };
}

function inOutputOrder({ tensors }: GgufDraft, { recipe, split }: GgufRequest): readonly TypedTensor[] {
  if (!recipe) return tensors;
  const keepsOrder = split !== undefined && 'likeFiles' in split;
  return (keepsOrder ? tensors : tensors.toSorted(inLoaderOrder)).map(squeezed);
}

export function planGguf(draft: GgufDraft, request: GgufRequest): Plan {
  const { recipe, importance, overrides, prunedLayers } = request;
  const ordered = inOutputOrder(draft, request);
  const pruned = prunedLayers?.length ? pruneLayers(ordered, prunedLayers) : undefined;
  const hasImportance = Boolean(importance?.matrix.entries.size);
  const model = modelTraits(withKeys(draft.metadata, overrides), hasImportance, request.followsB9222);
  const chosen = applyRecipe(pruned?.tensors ?? ordered, model, request);
  checkConvertible(chosen.tensors);
  const { tensors, warnings } = applyImportance(chosen.tensors, {
    ...request,
    matrix: importance?.matrix,
    preset: recipe?.preset,
  });

  const metadata = withKeys(
    draft.metadata,
    fileTypeKeys(tensors, request),
    overrides,
    importance && importanceMetadata(importance.matrix, importance.label),
    pruned && new Map([[`${model.architecture}.block_count`, scalarValue('uint32', pruned.layers)]]),
  );
  const dropped = [...draft.dropped, ...(pruned?.dropped ?? [])];
  const files = ggufFiles(request.name, metadata, tensors, request.split);
  return {
    files,
    dropped,
    warnings: [
      ...draft.warnings,
      ...droppedWarnings(dropped),
      ...(pruned ? [...pruned.warnings, ...unprunedListWarnings(metadata, model)] : []),
      ...chosen.warnings,
      ...warnings,
      ...abortWarnings(files[0]?.name ?? request.name, metadata, tensors),
    ],
    keepsNonFinite: request.allowNonFinite ?? false,
  };
}
