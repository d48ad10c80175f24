// What makes llama.cpp abort on a GGUF that it loads without complaint, or run it otherwise than its tensors suggest.

import { type Checkpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { type GgufMetadata, metadataString, plainValue } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError, warningIf } from '../../errors.js';
import { runsInAnyType } from '../../recipes/choose.js';
import { type Draft, typed } from '../../tensor/draft.js';
import type { TensorInfo } from '../../tensor/weight.js';
import { describeTensors, listSome } from '../../text/phrases.js';

/** Other programs keep their models in GGUF too, under other names and with other kernels. */
const LANGUAGE_MODEL_TENSOR = /^((enc\.|dec\.)?(blk\.\d+\.|output_norm\.)|token_embd_norm\.|output\.bias$|rope_f)/;
/** Of any rank, these are applied value by value or as a short convolution. */
const ELEMENTWISE = /(_norm\.weight|\.bias|\.ssm_[ad]|\.ssm_conv1d\w*\.weight|\.shortconv\.conv\.weight)$/;
const INTEGER_TYPE = /^I\d+$/;
export const ADD_EOS_KEY = 'tokenizer.ggml.add_eos_token';

/** Whether llama.cpp's kernels take this tensor only as F32, and it has another type. */
export function lacksF32(tensor: TensorInfo): boolean {
  const { name, shape, dtype } = tensor;
  if (dtype === 'F32' || INTEGER_TYPE.test(dtype)) return false;
  if (!LANGUAGE_MODEL_TENSOR.test(name) || runsInAnyType(tensor)) return false;
  return shape.length < 2 || ELEMENTWISE.test(name);
}

export function widened(draft: Draft): Draft {
  const narrow = draft.tensors.filter(lacksF32);
  if (narrow.length === 0) return draft;
  const message = `llama.cpp runs ${describeTensors(narrow)} only as F32, so that is the type they are given.`;
  return {
    ...draft,
    tensors: draft.tensors.map((tensor) => (lacksF32(tensor) ? typed(tensor, 'F32', 'always F32 in GGUF') : tensor)),
    warnings: [...draft.warnings, { code: 'widened', message }],
  };
}

/** Encoders and embedding models are meant to end each text with EOS. */
function generatesText(metadata: GgufMetadata, tensors: readonly TensorInfo[]): boolean {
  const architecture = metadataString(metadata, 'general.architecture');
  const pooling = metadata.get(`${architecture}.pooling_type`);
  const causal = metadata.get(`${architecture}.attention.causal`);
  if ((pooling && plainValue(pooling)) || (causal && !plainValue(causal))) return false;
  return tensors.some(({ name }) => name.startsWith('blk.'));
}

function shellWord(text: string): string {
  return /^[\w.+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** `fileName` is that of the output, or of its first shard. */
export function abortWarnings(fileName: string, metadata: GgufMetadata, tensors: readonly TensorInfo[]): Warning[] {
  const narrow = tensors.filter(lacksF32);
  const needsF32 = `llama.cpp will abort on ${describeTensors(narrow)}, which it runs only as F32. llama-quantize leaves their type as it is too. \`weightsmith convert\` widens them.`;
  const addsEos = metadata.get(ADD_EOS_KEY);
  const endsEveryText = addsEos && plainValue(addsEos) === true && generatesText(metadata, tensors);
  const found = 'The tokenizer ends every text with EOS, as for training, and llama-completion, llama-perplexity';
  const remedy = `To generate text, run: weightsmith meta ${shellWord(fileName)} set ${ADD_EOS_KEY} false`;
  return [
    ...warningIf(narrow.length > 0, 'needs-f32', needsF32),
    ...warningIf(endsEveryText, 'adds-eos', `${found} and llama-imatrix abort on that. ${remedy}`),
  ];
}

const ROTATION_PREFIX = 'prism.hadamard.';
/** These describe the model or the file, or are read when the folder is rebuilt. */
const KNOWN_NAMESPACES = ['general', 'tokenizer', 'split', 'quantize'];

/**
 * Rotated weights are right only where the activations are rotated to match, by keys that name each tensor.
 * `obstacle` says why the job would lose that.
 */
export function refuseRotated(checkpoint: Checkpoint, obstacle: string): void {
  if (![...checkpoint.metadata.keys()].some((key) => key.startsWith(ROTATION_PREFIX))) return;
  const found = `${locationOf(checkpoint)} has rotated weights (${ROTATION_PREFIX}*), and ${obstacle}.`;
  const remedy =
    'It can be copied or quantized as a GGUF. For anything else, start from the model before its rotation.';
  throw new WeightsmithError('unsupported', `${found} ${remedy}`);
}

/** transformers and MLX would take such tensors for codes that lack their scales. */
export function refuseBareFp8(checkpoint: Checkpoint): void {
  const narrow = [...checkpoint.weights.values()].filter(({ dtype }) => dtype === 'F8_E4M3');
  if (narrow.length === 0) return;
  const found = `${locationOf(checkpoint)} has ${describeTensors(narrow)} as F8_E4M3, in a form that only llama.cpp runs.`;
  const remedy = 'It can be copied or quantized as a GGUF. For anything else, start from the original model.';
  throw new WeightsmithError('unsupported', `${found} ${remedy}`);
}

export function foreignKeyWarnings(metadata: GgufMetadata, placed: ReadonlySet<string | undefined>): Warning[] {
  const known = [...KNOWN_NAMESPACES, metadataString(metadata, 'general.architecture')];
  const foreign = [...metadata.keys()].filter(
    (key) => !placed.has(key) && !known.some((name) => key.startsWith(`${name}.`)),
  );
  const message = `The folder has no place for ${listSome(foreign, 20)}. If the GGUF's runtime reads that, results will differ.`;
  return warningIf(foreign.length > 0, 'setting-ignored', message);
}
