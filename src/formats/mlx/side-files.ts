// config.json, the tokenizer and the like, for an MLX folder.

import type { GgufCheckpoint, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { quantizationSign } from '../../checkpoint/undecoded.js';
import type { Warning } from '../../errors.js';
import { literalFile } from '../../plan/plan.js';
import { affineSchemesOfConfig, mlxQuantization } from '../../quant/mlx/read.js';
import { CONFIG_NAME } from '../../text/config.js';
import { VOCABULARIES } from '../../tokenizers/files.js';
import { hfSideOfGguf } from '../gguf/to-folder.js';
import { planSideFiles, type SideFiles } from '../shared/side-files.js';
import { type MlxConfigRequest, mlxConfig } from './config.js';
import type { MlxDraft } from './draft.js';
import { ignoredByMlx } from './settings.js';

/** A tokenizer with code of its own may keep its vocabulary under any name. */
function tokenizerWarnings({ folder }: HfCheckpoint, { files }: SideFiles): Warning[] {
  if (
    files.some(
      ({ name }) => VOCABULARIES.includes(name) || /^tekken\.json$|tiktoken|^tokenization_|\.model$/.test(name),
    )
  )
    return [];
  const remedy =
    'Copy tokenizer.json and tokenizer_config.json into the result from the model that it was trained from.';
  return [
    {
      code: 'no-tokenizer',
      message: `${folder.location} has no tokenizer, and mlx-lm loads no model without one. ${remedy}`,
    },
  ];
}

export async function copiedSideFiles(checkpoint: HfCheckpoint, request: MlxConfigRequest): Promise<SideFiles> {
  // What cannot be decoded here cannot be described either, so its config stays.
  if (quantizationSign(checkpoint)) return planSideFiles(checkpoint, checkpoint.configText);
  const quantization = mlxQuantization(checkpoint.config);
  const grid = request.grid ?? (quantization && affineSchemesOfConfig(quantization)(''));
  const text = mlxConfig(checkpoint, { ...request, grid });
  const side = await planSideFiles(checkpoint, text);
  const ignored = text !== undefined && request.draft ? ignoredByMlx(text, request.draft.model.architecture) : [];
  const untokenized = text === undefined ? [] : tokenizerWarnings(checkpoint, side);
  return { files: side.files, warnings: [...side.warnings, ...ignored, ...untokenized] };
}

export async function rebuiltSideFiles(
  checkpoint: GgufCheckpoint,
  request: MlxConfigRequest & { readonly draft: MlxDraft },
  signal: AbortSignal | undefined,
): Promise<SideFiles> {
  const { model } = request.draft;
  const side = await hfSideOfGguf(checkpoint, model, request.tensors, signal);
  const draft = { ...request.draft, model: { ...model, config: model.config.with(side.config.values) } };
  const text = mlxConfig(side, { ...request, draft }) ?? side.configText;
  return {
    files: [literalFile(CONFIG_NAME, text), ...side.files],
    warnings: [...side.warnings, ...ignoredByMlx(text, model.architecture)],
  };
}
