import { type GgufCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { ggufModel, type Model } from '../../checkpoint/model.js';
import { translate } from '../../checkpoint/translate.js';
import { metadataString } from '../../containers/gguf/values.js';
import { unknownArchitecture } from '../../models/index.js';
import { MTP_TENSOR } from '../../models/shared/mlx.js';
import { kept, type TypedTensor, typed } from '../../tensor/draft.js';
import { encodingOf } from '../../tensor/encoding.js';
import type { NamedView } from '../../tensor/view.js';
import { mainFloatType } from '../gguf/to-folder.js';
import type { MlxDraft } from './draft.js';
import { refuseHeadWithoutPlace } from './head.js';

/** As from a folder, the experts of MTP layers stay apart. */
function mlxViews(model: Model): NamedView[] {
  return model.matches.flatMap((match) => {
    const staysApart = match.rule.experts && MTP_TENSOR.test(match.rule.hf);
    return translate({ ...model, matches: [match] }, staysApart ? 'hf' : 'mlx');
  });
}

/** ggml's scales are F16, which keeps three more bits of a decoded value than BF16. */
function floatTypeFor({ architecture }: Model, tensors: readonly TypedTensor[]): string {
  if (tensors.some(({ dtype }) => encodingOf(dtype).kind === 'quantized')) {
    return architecture.outgrowsF16 ? 'BF16' : 'F16';
  }
  const main = mainFloatType(tensors);
  return main === 'F64' ? 'F32' : main;
}

/** A GGUF's model under mlx-lm's names, in one float type: a single F32 norm would make MLX compute in F32. */
export function ggufMlxDraft(checkpoint: GgufCheckpoint): MlxDraft {
  const stored = ggufModel(checkpoint);
  if (!stored) {
    const name = metadataString(checkpoint.metadata, 'general.architecture') ?? '';
    throw unknownArchitecture(`${locationOf(checkpoint)} has the unknown architecture "${name}"`);
  }
  const hasHead = stored.matches.some(({ rule }) => rule.hf === stored.architecture.head);
  const model = { ...stored, config: stored.config.with({ tie_word_embeddings: !hasHead }) };
  refuseHeadWithoutPlace(model);
  const asStored = mlxViews(model).map(kept);
  const floatType = floatTypeFor(model, asStored);
  const all = asStored.map((tensor) =>
    tensor.dtype === floatType || tensor.name.endsWith('A_log')
      ? tensor
      : typed(tensor, floatType, "the model's float type"),
  );
  return {
    model,
    tensors: all.filter(({ name }) => !MTP_TENSOR.test(name)),
    mtp: all.filter(({ name }) => MTP_TENSOR.test(name)),
    hasHead,
    dropped: model.dropped,
    warnings: model.warnings,
  };
}
