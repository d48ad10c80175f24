import { type Checkpoint, type GgufCheckpoint, type HfCheckpoint, locationOf } from '../../checkpoint/checkpoint.js';
import { hfModel } from '../../checkpoint/model.js';
import { ungatheredFault } from '../../checkpoint/training-state.js';
import { translate } from '../../checkpoint/translate.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import { MAX_NAME_BYTES } from '../../containers/gguf/format.js';
import { arrayHead } from '../../containers/gguf/values.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { architectureOfConfig } from '../../models/index.js';
import { listSome } from '../../text/phrases.js';

function hfProblems(checkpoint: HfCheckpoint): readonly Warning[] {
  const sign = quantizationSign(checkpoint);
  if (sign) {
    const message = `This model is quantized (${sign}). Parameters and bits count its stored numbers, not the weights packed in them.`;
    return [{ code: 'packed-weights', message }];
  }
  try {
    const { config } = checkpoint;
    if (config instanceof Error) throw config;
    const ungathered = ungatheredFault(checkpoint.weights, locationOf(checkpoint));
    if (ungathered) throw ungathered;
    if (!config || !architectureOfConfig(config)) return [];
    const model = hfModel(checkpoint);
    translate(model, 'mlx');
    return model.warnings;
  } catch (error) {
    if (error instanceof WeightsmithError) return [{ code: error.code, message: error.message }];
    throw error;
  }
}

function ggufProblems({ metadata, weights }: GgufCheckpoint): Warning[] {
  const problems: Warning[] = [];
  const tooLong = [...weights.keys()].filter((name) => Buffer.byteLength(name) > MAX_NAME_BYTES);
  if (tooLong.length > 0) {
    problems.push({
      code: 'name-too-long',
      message: `llama.cpp loads no name above ${MAX_NAME_BYTES} bytes: ${listSome(tooLong)}.`,
    });
  }
  const tokens = metadata.get('tokenizer.ggml.tokens');
  const count = tokens?.type === 'array' ? arrayHead(tokens.bytes).length : undefined;
  const rows = weights.get('token_embd.weight')?.shape[0];
  if (count !== undefined && rows !== undefined && count !== rows) {
    problems.push({
      code: 'vocabulary-size',
      message: `There are ${count} tokens, but token_embd.weight has ${rows} rows.`,
    });
  }
  return problems;
}

/** What the headers show to be wrong with a checkpoint that could still be opened. */
export function findProblems(checkpoint: Checkpoint): readonly Warning[] {
  return checkpoint.dialect === 'gguf' ? ggufProblems(checkpoint) : hfProblems(checkpoint);
}
