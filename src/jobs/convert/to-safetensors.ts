import path from 'node:path';
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { ggufModel } from '../../checkpoint/model.js';
import { quantizationSign } from '../../checkpoint/packed.js';
import type { SafetensorsMetadata } from '../../containers/safetensors/format.js';
import { INDEX_NAME, shardIndexText, shardName } from '../../containers/safetensors/shard-index.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { byteLength, encodingOf, valueCount } from '../../encodings/registry.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Plan, type PlannedFile, textFile } from '../../plan/plan.js';
import { translate } from '../../plan/translate.js';
import { sortNaturally } from '../../text/order.js';
import {
  checkDecodable,
  type Draft,
  describeTensors,
  droppedWarnings,
  kept,
  type TypedTensor,
  typed,
  unchangedDraft,
} from './draft.js';
import type { Target } from './options.js';
import { planSideFiles } from './side-files.js';

const DEFAULT_SHARD_BYTES = 5_000_000_000;

function fromHf(checkpoint: HfCheckpoint, target: Target): Draft {
  const sign = quantizationSign(checkpoint);
  if (sign && target.preset) {
    const found = `${locationOf(checkpoint)} is quantized (${sign}), and casting its scales could break it.`;
    throw new WeightsmithError('unsupported', `${found} Leave out --type to reshard it.`);
  }
  return unchangedDraft(checkpoint);
}

function fromGguf(checkpoint: GgufCheckpoint): Draft {
  const model = ggufModel(checkpoint);
  if (!model) {
    const message =
      'This architecture has no table, so its tensors keep their GGUF names and layout, and its metadata is left out.';
    return { ...unchangedDraft(checkpoint), warnings: [{ code: 'unknown-architecture', message }] };
  }
  const message =
    "Only the weights are written. To load them, add the original model's config.json and tokenizer files.";
  return {
    tensors: translate(model, 'hf').map(kept),
    dropped: model.dropped,
    warnings: [{ code: 'weights-only', message }],
  };
}

/** Floats and quantized tensors take the type. Integers and 8-bit floats stay as they are. */
function applyType(
  tensors: readonly TypedTensor[],
  type: string | undefined,
): { tensors: TypedTensor[]; warnings: Warning[] } {
  const kindOf = ({ dtype }: TypedTensor): string => encodingOf(dtype).kind;
  if (type !== undefined) {
    const narrow = tensors.filter(({ dtype }) => /^F[468](_|$)/.test(dtype));
    const message = `${describeTensors(narrow)} of 8 bits or fewer are copied, not cast.`;
    return {
      tensors: tensors.map((tensor) => (kindOf(tensor) === 'opaque' ? tensor : typed(tensor, type, `type ${type}`))),
      warnings: narrow.length > 0 ? [{ code: 'not-cast', message }] : [],
    };
  }
  const quantized = tensors.filter((tensor) => kindOf(tensor) === 'quantized');
  const message = `Safetensors has no ggml types, so ${describeTensors(quantized)} will be F32. Pass --type for another float type.`;
  return {
    tensors: tensors.map((tensor) => (kindOf(tensor) === 'quantized' ? typed(tensor, 'F32', 'decoded') : tensor)),
    warnings: quantized.length > 0 ? [{ code: 'dequantized', message }] : [],
  };
}

/** Fills each shard in turn. A tensor above the limit gets a shard to itself. */
function planShards(tensors: readonly TypedTensor[], metadata: SafetensorsMetadata, limit: number): PlannedFile[] {
  let shard: TypedTensor[] = [];
  const shards = [shard];
  let used = 0;
  for (const tensor of sortNaturally(tensors, ({ name }) => name)) {
    const bytes = byteLength(tensor.dtype, valueCount(tensor.shape));
    if (shard.length > 0 && used + bytes > limit) {
      shard = [];
      shards.push(shard);
      used = 0;
    }
    shard.push(tensor);
    used += bytes;
  }
  const files = shards.map((members, index) => ({
    name: shardName(index, shards.length),
    ...safetensorsHeader(metadata, members),
  }));
  return tensors.length === 0 ? files : [...files, textFile(INDEX_NAME, shardIndexText(files))];
}

export async function planSafetensors(checkpoint: Checkpoint, target: Target): Promise<Plan> {
  const { destination, preset } = target;
  const draft = checkpoint.dialect === 'hf' ? fromHf(checkpoint, target) : fromGguf(checkpoint);
  const { tensors, warnings } = applyType(draft.tensors, preset?.base);
  checkDecodable(tensors);
  const metadata = checkpoint.dialect === 'hf' ? checkpoint.metadata : new Map([['format', 'pt']]);
  const weightFiles =
    destination.kind === 'file'
      ? [{ name: path.basename(destination.path), ...safetensorsHeader(metadata, tensors) }]
      : planShards(tensors, metadata, target.maxShardSize ?? DEFAULT_SHARD_BYTES);
  const hasSideFiles = checkpoint.dialect === 'hf' && destination.kind === 'folder';
  const side = hasSideFiles ? await planSideFiles(checkpoint, preset?.base) : { files: [], warnings: [] };
  const isPlainCopy = checkpoint.dialect === 'hf' && !preset;
  return {
    files: [...weightFiles, ...side.files],
    dropped: draft.dropped,
    warnings: [...draft.warnings, ...droppedWarnings(draft.dropped), ...warnings, ...side.warnings],
    keepsNonFinite: isPlainCopy || (target.allowNonFinite ?? false),
  };
}
