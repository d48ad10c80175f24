import path from 'node:path';
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import { type GgufMetadata, scalarValue } from '../../containers/gguf/values.js';
import { ggufHeader } from '../../containers/gguf/write.js';
import { valueCount } from '../../encodings/registry.js';
import type { Plan } from '../../plan/plan.js';
import { inLoaderOrder } from '../../recipes/mix.js';
import { findPreset, type Preset } from '../../recipes/presets.js';
import { checkDecodable, droppedWarnings, type TypedTensor, unchangedDraft } from './draft.js';
import { applyPreset } from './gguf-types.js';
import { type GgufDraft, hfToGguf } from './hf-to-gguf.js';
import type { Target } from './options.js';

const QUANTIZATION_VERSION = 2;

/** The preset that describes an unquantized model: that of its largest tensor. */
function floatPreset(tensors: readonly TypedTensor[]): Preset | undefined {
  const [largest] = tensors.toSorted((a, b) => valueCount(b.shape) - valueCount(a.shape));
  return findPreset(largest?.dtype ?? '');
}

function finalMetadata(draft: GgufMetadata, preset: Preset | undefined, target: Target): GgufMetadata {
  const metadata = new Map(draft);
  // llama.cpp moves a key to the end when it sets it.
  const setLast = (key: string, value: number): void => {
    metadata.delete(key);
    metadata.set(key, scalarValue('uint32', value));
  };
  if (target.name !== undefined) metadata.set('general.name', scalarValue('string', target.name));
  if (target.preTokenizer !== undefined) metadata.set('tokenizer.ggml.pre', scalarValue('string', target.preTokenizer));
  if (preset) {
    setLast('general.quantization_version', QUANTIZATION_VERSION);
    setLast('general.file_type', preset.fileType);
  }
  return metadata;
}

export async function planGguf(checkpoint: Checkpoint, target: Target, signal: AbortSignal | undefined): Promise<Plan> {
  const draft: GgufDraft =
    checkpoint.dialect === 'hf'
      ? await hfToGguf(checkpoint, target, signal)
      : { ...unchangedDraft(checkpoint), metadata: checkpoint.metadata };
  const ordered = draft.tensors.toSorted(inLoaderOrder);
  const { tensors, warnings } = target.preset
    ? applyPreset(ordered, draft.metadata, target.preset, target)
    : { tensors: ordered, warnings: [] };
  checkDecodable(tensors);
  const described = target.preset ?? (checkpoint.dialect === 'hf' ? floatPreset(tensors) : undefined);
  const layout = ggufHeader(finalMetadata(draft.metadata, described, target), tensors);
  return {
    files: [{ name: path.basename(target.destination.path), ...layout }],
    dropped: draft.dropped,
    warnings: [...draft.warnings, ...droppedWarnings(draft.dropped), ...warnings],
    keepsNonFinite: target.allowNonFinite ?? false,
  };
}
