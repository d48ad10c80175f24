// MLX's format: a folder of safetensors as mlx-lm loads it, under its names and in its layout.

import type { Contents } from '../../checkpoint/checkpoint.js';
import { MTP_FILE_NAMES } from '../../checkpoint/side-files.js';
import { type Folder, mapInBatches } from '../../io/source.js';
import { architectureOfConfig } from '../../models/index.js';
import { parseType } from '../../quant/index.js';
import { mlxQuantization } from '../../quant/mlx/read.js';
import { Config } from '../../text/config.js';
import type { OutputFormat } from '../shared/format.js';
import { type FoundFiles, folderContents, readSafetensorsFiles, type SafetensorsFile } from '../shared/found-files.js';

/** Where MLX and transformers hold different values, only the tensors' layout can be trusted to tell which is here. */
async function detect(found: FoundFiles): Promise<boolean> {
  const { config, files } = await found.headers();
  const sign = config instanceof Config ? architectureOfConfig(config)?.mlx?.sign : undefined;
  const telling = sign && files.flatMap((file) => file.tensors).find(({ name }) => sign.pattern.test(name));
  if (sign && telling) return sign.hasShape(telling.shape);
  return mlxQuantization(config) !== undefined || files.some(({ metadata }) => metadata.get('format') === mlx.name);
}

async function readMtpFile(folder: Folder, files: readonly SafetensorsFile[]): Promise<SafetensorsFile[]> {
  if (files.some(({ tensors }) => tensors.some(({ name }) => /(^|\.)mtp\./.test(name)))) return [];
  const sources = await mapInBatches(MTP_FILE_NAMES, (name) => folder.open(name));
  const source = sources.find((each) => each && !files.some((file) => file.source === each));
  return source ? readSafetensorsFiles([source]) : [];
}

async function open(found: FoundFiles): Promise<Contents> {
  const headers = await found.headers();
  const mtp = headers.isWholeModel ? await readMtpFile(found.folder, headers.files) : [];
  return folderContents(found.folder, { ...headers, files: [...headers.files, ...mtp] }, 'mlx');
}

export const mlx: OutputFormat = {
  name: 'mlx',
  detect,
  open,
  output: {
    suffix: '.safetensors',
    writesFolders: true,
    settings: ['vision', 'imatrix', 'refine'],
    ownsType: (type) => parseType(type)?.writing.format === mlx.name,
    plan: async (...request) => (await import('./write.js')).planMlx(...request),
    fitting: async () => (await import('./fit-space.js')).mlxFitting,
  },
};
