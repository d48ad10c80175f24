// Makes a checkpoint of the hf or mlx dialect from its files: config, dialect, and quantized weights.

import type { Contents, HfCheckpoint } from '../../checkpoint/checkpoint.js';
import { collectWeights } from '../../checkpoint/choose-files.js';
import { unwrapped } from '../../checkpoint/wrappers.js';
import { type Warning, WeightsmithError } from '../../errors.js';
import { mapInBatches } from '../../io/batches.js';
import { type Folder, readWhole } from '../../io/source.js';
import { architectureOfConfig } from '../../models/index.js';
import { groupQuantizedWeights } from '../../quant/index.js';
import { groupAffineWeights, mlxQuantization } from '../../quant/mlx/read.js';
import { CONFIG_NAME, Config } from '../../text/config.js';
import { decodeText } from '../../text/decode.js';
import { parseJsonObject } from '../../text/json.js';
import { PACK_PREFIX, readPack } from '../flash-moe/open.js';
import { readSafetensorsFiles, type SafetensorsFile } from '../shared/open-safetensors.js';

type ConfigFile = Pick<HfCheckpoint, 'config' | 'configText'>;

/** Where MTPLX looks for the layers that mlx-lm must not see. The first is the one written. */
export const MTP_FILE_NAMES = ['mtp.safetensors', 'mtp/weights.safetensors', 'model-mtp.safetensors'] as const;

function parseConfig(bytes: Uint8Array, location: string): ConfigFile {
  return { config: new Config(parseJsonObject(bytes, location), location), configText: decodeText(bytes) };
}

async function readConfig(folder: Folder): Promise<ConfigFile | undefined> {
  const source = await folder.open(CONFIG_NAME);
  if (!source) return undefined;
  try {
    return parseConfig(await readWhole(source), source.location);
  } catch (error) {
    if (error instanceof WeightsmithError && error.exitCode === 2) return { config: error };
    throw error;
  }
}

/** Where the two dialects hold different values, only the tensors' layout can be trusted to tell which is here. */
function dialectOf(config: ConfigFile['config'], files: readonly SafetensorsFile[]): 'hf' | 'mlx' {
  const sign = config instanceof Config ? architectureOfConfig(config)?.mlx.sign : undefined;
  const telling = sign && files.flatMap((file) => file.tensors).find(({ name }) => sign.pattern.test(name));
  if (sign && telling) return sign.hasShape(telling.shape) ? 'mlx' : 'hf';
  return mlxQuantization(config) || files.some(({ metadata }) => metadata.get('format') === 'mlx') ? 'mlx' : 'hf';
}

async function readMtpFile(folder: Folder, files: readonly SafetensorsFile[]): Promise<SafetensorsFile[]> {
  if (files.some(({ tensors }) => tensors.some(({ name }) => /(^|\.)mtp\./.test(name)))) return [];
  const sources = await mapInBatches(MTP_FILE_NAMES, (name) => folder.open(name));
  const source = sources.find((each) => each && !files.some((file) => file.source === each));
  return source ? readSafetensorsFiles([source]) : [];
}

export async function hfContents(
  folder: Folder,
  found: { files: SafetensorsFile[]; warnings: Warning[] },
  isWholeModel: boolean,
  container: 'safetensors' | 'pytorch' = 'safetensors',
): Promise<Contents> {
  const { config, configText } = (await readConfig(folder)) ?? {};
  const dialect = dialectOf(config, found.files);
  const files =
    dialect === 'mlx' && isWholeModel ? [...found.files, ...(await readMtpFile(folder, found.files))] : found.files;
  // One shard alone may hold only some parts of a module.
  const isOneShard = !isWholeModel && /-\d+-of-\d+\./.test(files[0]?.source.name ?? '');
  const stored = collectWeights(folder, files);
  const grouped =
    config instanceof Config && !isOneShard
      ? await groupQuantizedWeights(stored, config, folder)
      : { weights: stored, warnings: [] };
  return unwrapped({
    container,
    dialect,
    files,
    ...grouped,
    metadata: new Map(files.flatMap((file) => [...file.metadata])),
    config,
    configText,
    warnings: [...found.warnings, ...grouped.warnings],
  });
}

export async function packContents(folder: Folder): Promise<Contents> {
  const { files, gridOf, configText, warnings } = await readPack(folder);
  const config = (await readConfig(folder)) ?? parseConfig(Buffer.from(configText), `The config of ${folder.location}`);
  const stored = [...collectWeights(folder, files).values()].map((weight) => ({
    ...weight,
    name: PACK_PREFIX + weight.name,
  }));
  const weights = groupAffineWeights(new Map(stored.map((weight) => [weight.name, weight])), gridOf);
  return { container: 'flash-moe', dialect: 'mlx', files, weights, metadata: new Map(), ...config, warnings };
}
