import path from 'node:path';
import type { Checkpoint, GgufCheckpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { ggufModel, hfModel, type Model } from '../../checkpoint/model.js';
import { refuseUndecodable } from '../../checkpoint/packed.js';
import { safetensorsHeader } from '../../containers/safetensors/write.js';
import { parseGrid } from '../../encodings/affine.js';
import { encodingOf } from '../../encodings/registry.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { architectureOfConfig } from '../../models/architectures/index.js';
import { CONFIG_NAME, Config } from '../../models/config.js';
import { literalFile, type Plan } from '../../plan/plan.js';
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
  typed,
  unchangedDraft,
} from '../draft.js';
import { floatTypeOf } from '../mlx/types.js';
import { planSideFiles } from '../side-files.js';
import { hfSideOfGguf } from './from-gguf.js';
import { hfConfig } from './hf-config.js';
import type { Target } from './options.js';
import { planShards } from './shards.js';

const DEFAULT_SHARD_BYTES = 5_000_000_000;

function fromSafetensors(checkpoint: HfCheckpoint, casts: boolean): Draft {
  if (casts || checkpoint.dialect === 'mlx')
    refuseUndecodable(checkpoint, 'Converting its scales could break it. It can be resharded as it is.');
  const hasTable = checkpoint.config instanceof Config && architectureOfConfig(checkpoint.config);
  if (checkpoint.dialect === 'hf') return unchangedDraft(checkpoint);
  if (!hasTable) {
    const message = "This architecture has no table, so its tensors keep mlx-lm's names and layout.";
    return { ...unchangedDraft(checkpoint), warnings: [{ code: 'unknown-architecture', message }] };
  }
  const model = hfModel(checkpoint);
  return { tensors: translate(model, 'hf').map(kept), dropped: model.dropped, warnings: [] };
}

function fromGguf(checkpoint: GgufCheckpoint): Draft & { model?: Model } {
  const model = ggufModel(checkpoint);
  if (!model) {
    const message =
      'This architecture has no table, so its tensors keep their GGUF names and layout, and its metadata is left out.';
    return { ...unchangedDraft(checkpoint), warnings: [{ code: 'unknown-architecture', message }] };
  }
  return { model, tensors: translate(model, 'hf').map(kept), dropped: model.dropped, warnings: [] };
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
  const message = `Transformers cannot load them quantized, so ${describeTensors(quantized)} will be decoded. Pass --type for another float type.`;
  return {
    tensors: tensors.map((tensor) =>
      kindOf(tensor) === 'quantized' ? typed(tensor, floatTypeOf(tensor), 'decoded') : tensor,
    ),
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
    if (rule && (parseGrid(rule.type) || encodingOf(rule.type).kind === 'quantized')) {
      throw new WeightsmithError(
        'bad-recipe',
        `${describeRule(rule)}: safetensors cannot hold ${rule.type}. Write GGUF or MLX, or use a float type.`,
      );
    }
    return rule ? typed(tensor, rule.type, describeRule(rule)) : tensor;
  });
  return { tensors: ruled, warnings };
}

export async function planSafetensors(
  checkpoint: Checkpoint,
  target: Target,
  rules: RuleList | undefined,
  signal?: AbortSignal,
): Promise<Plan> {
  const { destination, preset } = target;
  const casts = preset !== undefined || rules !== undefined;
  const draft: Draft & { model?: Model } =
    checkpoint.dialect === 'gguf' ? fromGguf(checkpoint) : fromSafetensors(checkpoint, casts);
  const cast = applyType(draft.tensors, preset?.base);
  const { tensors, warnings } = rules ? applyRules(cast.tensors, rules) : { ...cast, warnings: [] };
  checkConvertible(tensors);
  const metadata = checkpoint.dialect === 'hf' ? checkpoint.metadata : new Map([['format', 'pt']]);
  const common = {
    dropped: draft.dropped,
    warnings: [...draft.warnings, ...droppedWarnings(draft.dropped), ...cast.warnings, ...warnings],
    keepsNonFinite: (checkpoint.dialect === 'hf' && !casts) || (target.allowNonFinite ?? false),
  };
  if (destination.kind === 'file') {
    return { ...common, files: [{ name: path.basename(destination.path), ...safetensorsHeader(metadata, tensors) }] };
  }
  const shards = planShards(
    sortNaturally(tensors, ({ name }) => name),
    metadata,
    target.maxShardSize ?? DEFAULT_SHARD_BYTES,
  );
  if (checkpoint.dialect === 'gguf') {
    if (!draft.model) return { ...common, files: shards };
    const side = await hfSideOfGguf(checkpoint, draft.model, tensors, signal);
    const files = [...shards, literalFile(CONFIG_NAME, side.configText), ...side.files];
    return { ...common, files, warnings: [...common.warnings, ...side.warnings] };
  }
  const config = hfConfig(checkpoint, preset?.base);
  const side = await planSideFiles(checkpoint, config.text);
  return {
    ...common,
    files: [...shards, ...side.files],
    warnings: [...common.warnings, ...config.warnings, ...side.warnings],
  };
}
