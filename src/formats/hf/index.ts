// Hugging Face's format: safetensors or PyTorch files beside a config.json, as transformers loads them.

import { parseType } from '../../quant/index.js';
import type { OutputFormat } from '../shared/format.js';
import { folderContents } from '../shared/found-files.js';

export const hf: OutputFormat = {
  name: 'hf',
  // Any bag of tensors that no other format claims.
  detect: () => true,
  open: async (found) => folderContents(found.folder, await found.headers(), 'hf'),
  examine: async () => (await import('./examine.js')).hfExaminer,
  output: {
    suffix: '.safetensors',
    writesFolders: true,
    settings: ['splitExperts', 'doubleQuant'],
    ownsType: (type) => parseType(type)?.writing.format === hf.name,
    plan: async (...request) => (await import('./write.js')).planHf(...request),
  },
};
