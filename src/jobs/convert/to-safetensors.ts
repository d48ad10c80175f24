import path from 'node:path';
import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { ggufModel } from '../../checkpoint/model.js';
import { quantizationSign } from '../../checkpoint/packed.js';
import type { SafetensorsMetadata } from '../../containers/safetensors/format.js';
import { INDEX_NAME, shardIndexText, shardName } from '../../containers/safetensors/shard-index.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { encodingOf } from '../../encodings/registry.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { type Plan, type PlannedFile, textFile } from '../../plan/plan.js';
import { fillShards } from '../../plan/shards.js';
import { translate } from '../../plan/translate.js';
import { assignRules } from '../../recipes/rules/assign.js';
import { describeRule, type RuleList } from '../../recipes/rules/parse.js';
import { sortNaturally } from '../../text/order.js';
import { describeTensors } from '../../text/phrases.js';
import {
  checkConvertible,
  type Draft,
  droppedWarnings,
  kept,
  type TypedTensor,
  tensorBytes,
  typed,
  unchangedDraft,
} from '../draft.js';
import type { Target } from './options.js';
import { planSideFiles } from './side-files.js';

const DEFAULT_SHARD_BYTES = 5_000_000_000;

function fromHf(checkpoint: HfCheckpoint, casts: boolean): Draft {
  const sign = quantizationSign(checkpoint);
  if (sign && casts) {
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

function applyRules(
  tensors: readonly TypedTensor[],
  rules: RuleList,
): { tensors: TypedTensor[]; warnings: readonly Warning[] } {
  const { ruleOf, warnings } = assignRules(
    rules,
    tensors.map(({ name }) => name),
  );
  const ruled = tensors.map((tensor) => {
    const rule = ruleOf.get(tensor.name);
    if (rule && encodingOf(rule.type).kind === 'quantized') {
      throw new WeightsmithError(
        'bad-recipe',
        `${describeRule(rule)}: safetensors cannot hold ${rule.type}. Write a .gguf file, or use a float type.`,
      );
    }
    return rule ? typed(tensor, rule.type, describeRule(rule)) : tensor;
  });
  return { tensors: ruled, warnings };
}

function planShards(tensors: readonly TypedTensor[], metadata: SafetensorsMetadata, limit: number): PlannedFile[] {
  const shards = fillShards(
    sortNaturally(tensors, ({ name }) => name),
    tensorBytes,
    limit,
  );
  const files = shards.map((members, index) => ({
    name: shardName(index, shards.length),
    ...safetensorsHeader(metadata, members),
  }));
  return tensors.length === 0 ? files : [...files, textFile(INDEX_NAME, shardIndexText(files))];
}

export async function planSafetensors(
  checkpoint: Checkpoint,
  target: Target,
  rules: RuleList | undefined,
): Promise<Plan> {
  const { destination, preset } = target;
  const casts = preset !== undefined || rules !== undefined;
  const draft = checkpoint.dialect === 'hf' ? fromHf(checkpoint, casts) : fromGguf(checkpoint);
  const cast = applyType(draft.tensors, preset?.base);
  const { tensors, warnings } = rules ? applyRules(cast.tensors, rules) : { ...cast, warnings: [] };
  checkConvertible(tensors);
  const metadata = checkpoint.dialect === 'hf' ? checkpoint.metadata : new Map([['format', 'pt']]);
  const weightFiles =
    destination.kind === 'file'
      ? [{ name: path.basename(destination.path), ...safetensorsHeader(metadata, tensors) }]
      : planShards(tensors, metadata, target.maxShardSize ?? DEFAULT_SHARD_BYTES);
  const hasSideFiles = checkpoint.dialect === 'hf' && destination.kind === 'folder';
  const side = hasSideFiles ? await planSideFiles(checkpoint, preset?.base) : { files: [], warnings: [] };
  const isPlainCopy = checkpoint.dialect === 'hf' && !casts;
  return {
    files: [...weightFiles, ...side.files],
    dropped: draft.dropped,
    warnings: [...draft.warnings, ...droppedWarnings(draft.dropped), ...cast.warnings, ...warnings, ...side.warnings],
    keepsNonFinite: isPlainCopy || (target.allowNonFinite ?? false),
  };
}
