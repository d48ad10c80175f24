import { type HfCheckpoint, originOf } from '../../checkpoint/checkpoint.js';
import { ENGINE_QUANTIZATION } from '../../containers/flat/experts.js';
import {
  BLOB_NAME,
  blobLayout,
  MANIFEST_NAME,
  manifestText,
  TOKENIZER_NAME,
  VOCABULARY_NAME,
} from '../../containers/flat/manifest.js';
import type { Warning } from '../../errors.js';
import { withoutHome } from '../../io/shown-path.js';
import { layerNumbers } from '../../models/shared/architecture.js';
import { literalFile, type Plan } from '../../plan/plan.js';
import { checkConvertible, droppedWarnings, type TypedTensor } from '../../tensor/draft.js';
import { storedTensors } from '../../tensor/stored-tensors.js';
import { sourceNames } from '../../tensor/view.js';
import { compareBytewise } from '../../text/order.js';
import { readFlashTokenizer } from '../../tokenizers/index.js';
import { mlxConfig } from '../mlx/config.js';
import { type MlxDraft, mlxDraft } from '../mlx/draft.js';
import { planSideFiles } from '../shared/side-files.js';
import { engineConfig } from './config.js';
import { expertFiles, expertIndexFile, stacksByLayer } from './experts.js';
import { PACK_PREFIX } from './open.js';
import { conversionWarnings, isExpertStack, withEngineTypes } from './types.js';

interface PackRequest {
  readonly experts: boolean;
  readonly expertBits: number;
  readonly quantizesOnRequest: boolean;
  readonly signal: AbortSignal | undefined;
}

/** Under the engine's names, and with a head, which it always loads. */
function engineTensors({ tensors, hasHead, model }: MlxDraft): { tensors: TypedTensor[]; warnings: Warning[] } {
  const { embedding, head } = model.architecture;
  const stripped = tensors.map((tensor) => ({ ...tensor, name: tensor.name.slice(PACK_PREFIX.length) }));
  const tied = hasHead ? undefined : stripped.find(({ name }) => name === embedding);
  if (!tied) return { tensors: stripped, warnings: [] };
  const message = 'The engine cannot tie its head to the embedding, so that matrix is stored twice.';
  return { tensors: [...stripped, { ...tied, name: head }], warnings: [{ code: 'tied-embeddings', message }] };
}

function leftOut(tensors: readonly TypedTensor[], reason: string): Plan['dropped'] {
  return [...new Set(tensors.flatMap(({ view }) => sourceNames(view)))].map((name) => ({ name, reason }));
}

/** The config of the MLX model that the pack holds, so that it can be converted back. */
function packConfig(checkpoint: HfCheckpoint, draft: MlxDraft, tensors: readonly TypedTensor[]): string | undefined {
  const text = mlxConfig(checkpoint, {
    draft: { ...draft, hasHead: true },
    tensors: tensors.map((tensor) => ({ ...tensor, name: PACK_PREFIX + tensor.name })),
    grid: ENGINE_QUANTIZATION,
    floatType: ENGINE_QUANTIZATION.floatType,
  });
  // The pack holds no layers for multi-token prediction.
  return text?.replace(/("mtp_num_hidden_layers": )\d+/g, (_, key: string) => `${key}0`);
}

export async function planPack(
  checkpoint: HfCheckpoint,
  { experts, expertBits, quantizesOnRequest, signal }: PackRequest,
): Promise<Plan> {
  const { folder } = checkpoint;
  const shownSource = folder.path === undefined ? originOf(checkpoint) : withoutHome(folder.location);
  const draft = mlxDraft(checkpoint);
  const { config } = draft.model;
  const named = engineTensors(draft);
  const tensors = withEngineTypes(named.tensors, expertBits);
  checkConvertible(tensors);

  const dense = tensors.filter((tensor) => !isExpertStack(tensor));
  const blob = {
    name: BLOB_NAME,
    ...blobLayout(dense.flatMap(storedTensors).sort((a, b) => compareBytewise(a.name, b.name))),
  };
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
    warnings: [...draft.warnings, ...named.warnings, ...droppedWarnings(dropped), ...converted, ...side.warnings],
    keepsNonFinite: false,
  };
}
