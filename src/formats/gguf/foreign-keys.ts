// GGUF metadata from outside the model's own namespace, which may still change how llama.cpp runs it.
import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { type GgufMetadata, metadataString } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { listSome } from '../../text/phrases.js';

const ROTATION_PREFIX = 'prism.hadamard.';
/** These describe the model or the file, or are read when the folder is rebuilt. */
const KNOWN_NAMESPACES = ['general', 'tokenizer', 'split', 'quantize'];

/**
 * Rotated weights are right only where the activations are rotated to match, by keys that name each tensor.
 * `obstacle` says why the job would lose that.
 */
export function refuseRotated(checkpoint: Checkpoint, obstacle: string): void {
  if (checkpoint.dialect !== 'gguf') return;
  if (![...checkpoint.metadata.keys()].some((key) => key.startsWith(ROTATION_PREFIX))) return;
  const found = `${locationOf(checkpoint)} has rotated weights (${ROTATION_PREFIX}*), and ${obstacle}.`;
  const remedy =
    'It can be copied or quantized as a GGUF. For anything else, start from the model before its rotation.';
  throw new WeightsmithError('unsupported', `${found} ${remedy}`);
}

export function foreignKeyWarnings(metadata: GgufMetadata): Warning[] {
  const known = [...KNOWN_NAMESPACES, metadataString(metadata, 'general.architecture')];
  const foreign = [...metadata.keys()].filter((key) => !known.some((name) => key.startsWith(`${name}.`)));
  const message = `The folder has no place for ${listSome(foreign, 20)}. If the GGUF's runtime reads that, results will differ.`;
  return foreign.length > 0 ? [{ code: 'setting-ignored', message }] : [];
}
