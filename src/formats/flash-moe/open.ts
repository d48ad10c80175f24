// Reads a flash-moe pack's files, which have no headers, by its manifest.

import type { Contents, WeightFile } from '../../checkpoint/checkpoint.js';
import { collectWeights } from '../../checkpoint/choose-files.js';
import { openShards } from '../../checkpoint/shards.js';
import {
  BLOB_NAME,
  ENGINE_QUANTIZATION,
  EXPERT_BITS,
  expertModule,
  layerFileName,
  layerLayout,
  MANIFEST_NAME,
  PROJECTIONS,
  readManifest,
} from '../../containers/flat.js';
import { badHeader, truncated } from '../../containers/stored-tensor.js';
import { warningIf } from '../../errors.js';
import { type Folder, mapInBatches, type Source } from '../../io/source.js';
import { boundedCount, layerNumbers } from '../../models/shared/rules.js';
import { affineName } from '../../quant/mlx/index.js';
import { groupAffineWeights } from '../../quant/mlx/read.js';
import { subtensorsOf } from '../../tensor/draft.js';
import { Config } from '../../text/config.js';
import { formatDocument, pythonFloat } from '../../text/json-document.js';
import { type FoundFiles, parseConfig, readConfig } from '../shared/found-files.js';

/** What mlx-lm puts before each name, and the pack leaves out. */
export const PACK_PREFIX = 'language_model.';

export function expertFile(source: Source, layer: number, bits: number, config: Config): WeightFile {
  const dtype = affineName({ ...ENGINE_QUANTIZATION, bits, arithmetic: 'MLX' });
  const [hidden, inner] = [config.size('hidden_size'), config.size('moe_intermediate_size')];
  const components = PROJECTIONS.flatMap((projection) => {
    const matrix = projection === 'down_proj' ? [hidden, inner] : [inner, hidden];
    const shape = [boundedCount(config, 'num_experts'), ...matrix];
    return subtensorsOf({ name: `${expertModule(layer, projection)}.weight`, dtype, shape });
  });
  const { tensors, bytes } = layerLayout(components);
  if (source.size < bytes) throw truncated(source, bytes, 'its experts');
  if (source.size > bytes)
    throw badHeader(source, `it has ${source.size} bytes, where the config in ${MANIFEST_NAME} gives ${bytes}`);
  return { source, tensors };
}

function configTextOf(config: Config): string {
  const rope = {
    rope_type: 'default',
    rope_theta: pythonFloat(config.number('rope_theta')),
    partial_rotary_factor: pythonFloat(config.number('partial_rotary_factor')),
  };
  const { rope_theta, partial_rotary_factor, ...sizes } = config.values;
  const text = { model_type: 'qwen3_5_moe_text', ...sizes, rope_parameters: rope };
  return formatDocument({ model_type: 'qwen3_5_moe', tie_word_embeddings: false, text_config: text }, { indent: 2 });
}

/** As the engine does, this takes the 4-bit experts where there are both. */
async function expertBitsIn(folder: Folder): Promise<number | undefined> {
  const firstLayers = await mapInBatches(EXPERT_BITS, (bits) => folder.open(layerFileName(bits, 0)));
  return EXPERT_BITS.find((_, index) => firstLayers[index]);
}

export async function openPack({ folder }: FoundFiles): Promise<Contents> {
  const [manifestFile, blob] = (await openShards(folder, [MANIFEST_NAME, BLOB_NAME])) as [Source, Source];
  const manifest = await readManifest(manifestFile, blob);
  const sizes = new Config(manifest.config, `${manifestFile.location} (config)`);
  const bits = await expertBitsIn(folder);
  const layerNames =
    bits === undefined ? [] : layerNumbers(sizes, 'num_hidden_layers').map((layer) => layerFileName(bits, layer));
  const layers = (await openShards(folder, layerNames)).map((source, layer) =>
    expertFile(source, layer, bits ?? 0, sizes),
  );
  const files = [{ source: blob, tensors: manifest.tensors }, ...layers];

  const implied = Buffer.from(configTextOf(sizes));
  const config = (await readConfig(folder)) ?? parseConfig(implied, `The config of ${folder.location}`);
  const stored = [...collectWeights(folder, files).values()].map((weight) => ({
    ...weight,
    name: PACK_PREFIX + weight.name,
  }));
  const weights = groupAffineWeights(new Map(stored.map((weight) => [weight.name, weight])), (module) => ({
    ...ENGINE_QUANTIZATION,
    bits: (module.includes('.switch_mlp.') && bits) || ENGINE_QUANTIZATION.bits,
  }));
  const message = 'This pack has no folder of experts beside it.';
  const warnings = warningIf(bits === undefined, 'no-experts', message);
  const metadata = new Map();
  return { container: 'flash-moe', dialect: 'mlx', hasSideFiles: true, files, weights, metadata, ...config, warnings };
}
