// Hugging Face's format: safetensors or PyTorch files beside a config.json, as transformers loads them.

import { WeightsmithError } from '../../errors.js';
import { isRefinable, parseType } from '../../quant/index.js';
import type { ConversionSettings, OutputFormat } from '../shared/format.js';
import { folderContents } from '../shared/found-files.js';

function checkSettings({ type, recipe, imatrix, refine }: ConversionSettings): void {
  if ((imatrix === undefined && !refine) || recipe !== undefined || isRefinable(type ?? '')) return;
  const flag = imatrix === undefined ? '--refine' : '--imatrix';
  throw new WeightsmithError(
    'usage',
    `${flag} applies only to GGUF or MLX output, and to w4a16, nvfp4a16 and mxfp4a16.`,
  );
}

export const hf: OutputFormat = {
  name: 'hf',
  // Any bag of tensors that no other format claims.
  detect: () => true,
  open: async (found) => folderContents(found.folder, await found.headers(), 'hf'),
  examine: async () => (await import('./examine.js')).hfExaminer,
  output: {
    suffix: '.safetensors',
    writesFolders: true,
    settings: ['splitExperts', 'doubleQuant', 'imatrix', 'refine'],
    checkSettings,
    ownsType: (type) => parseType(type)?.writing.format === hf.name,
    plan: async (...request) => (await import('./write.js')).planHf(...request),
  },
};
