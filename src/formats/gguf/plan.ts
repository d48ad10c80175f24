import { isSplitKey } from '../../containers/gguf/split.js';
import { type GgufMetadata, scalarValue } from '../../containers/gguf/values.js';
import type { Plan } from '../../plan/plan.js';
import type { RequantizeOptions } from '../../quant/shared/requantize.js';
import type { Recipe } from '../../recipes/choose.js';
import type { ImportanceMatrix } from '../../recipes/importance/matrix.js';
import { inLoaderOrder, modelTraits } from '../../recipes/mix.js';
import { findPreset } from '../../recipes/presets.js';
import { checkConvertible, type Draft, droppedWarnings, type TypedTensor } from '../../tensor/draft.js';
import { valueCount } from '../../tensor/encoding.js';
import { repacks } from '../../tensor/repack.js';
import { ggufFiles, type Split } from './files.js';
import { applyImportance, importanceMetadata } from './importance.js';
import { pruneLayers } from './prune.js';
import { abortWarnings } from './runnable.js';
import { applyRecipe } from './types.js';

export interface GgufDraft extends Draft {
  readonly metadata: GgufMetadata;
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
  readonly overrides?: GgufMetadata;
  readonly prunedLayers?: readonly number[];
  readonly split?: Split;
  readonly allowNonFinite?: boolean;
  readonly dryRun?: boolean;
}

const QUANTIZATION_VERSION = 2;

function fileTypeKeys(tensors: readonly TypedTensor[], { recipe, fileType }: GgufRequest): GgufMetadata {
  if (!recipe) return new Map();
  const repacked = tensors.filter(({ view, dtype }) => repacks(view, dtype));
  const [largest] = (repacked.length > 0 ? repacked : tensors).toSorted(
    (a, b) => valueCount(b.shape) - valueCount(a.shape),
  );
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

/** Plans a GGUF as llama-quantize would write it. */
export function planGguf(draft: GgufDraft, request: GgufRequest): Plan {
  const { recipe, importance, overrides, prunedLayers } = request;
  const ordered = inOutputOrder(draft, request);
  const pruned = prunedLayers?.length ? pruneLayers(ordered, prunedLayers) : undefined;
  const model = modelTraits(withKeys(draft.metadata, overrides), Boolean(importance?.matrix.entries.size));
  const chosen = applyRecipe(pruned?.tensors ?? ordered, recipe ?? {}, model, request);
  checkConvertible(chosen.tensors);
  const { tensors, warnings } = applyImportance(chosen.tensors, {
    matrix: importance?.matrix,
    preset: recipe?.preset,
    isDryRun: request.dryRun ?? false,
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
      ...(pruned?.warnings ?? []),
      ...chosen.warnings,
      ...warnings,
      ...abortWarnings(files[0]?.name ?? request.name, metadata, tensors),
    ],
    keepsNonFinite: request.allowNonFinite ?? false,
  };
}
