// The reference route to an MLX model, and mlx-lm's reading of one.
import fs from 'node:fs';
import path from 'node:path';
import { toFolder } from '../test/support/mlx.js';
import { scratchPath } from '../test/support/scratch.js';
import { randomModels, script } from './reference.js';
import { mlxPython } from './tools.js';

export async function convertedFolder(source, options) {
  return (await toFolder(source, { threads: 1, ...options })).folder;
}

export const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(...parts), 'utf8'));

/** Each job is `{ config, save }`. transformers leaves `text_config.dtype` at float32, and mlx-lm would cast to that. */
export function bf16Models(jobs) {
  const folders = randomModels(jobs.map(({ config, save }) => ({ config, save, dtype: 'bfloat16' })));
  for (const folder of folders) {
    // Edited as text, because transformers refuses a float that has lost its decimal point.
    const file = path.join(folder, 'config.json');
    fs.writeFileSync(file, fs.readFileSync(file, 'utf8').replaceAll('"dtype": "float32"', '"dtype": "bfloat16"'));
  }
  return folders;
}

/** Each job has a `source`; python/mlx_convert.py reads the rest. Gives `{ folder, order, shards }` for each. */
export function mlxConvert(jobs) {
  const withFolders = jobs.map((job) => ({ ...job, folder: scratchPath('mlx-lm') }));
  const results = JSON.parse(mlxPython(script('mlx_convert.py'), JSON.stringify(withFolders)));
  return results.map((result, index) => ({ ...result, folder: withFolders[index].folder }));
}

/** Each job is `{ folder, ids, mtpSource, widen }` or `{ folder, question }`. Gives the results by folder. */
export function mlxRun(jobs) {
  const results = JSON.parse(mlxPython(script('mlx_run.py'), JSON.stringify(jobs)));
  return new Map(jobs.map(({ folder }, index) => [folder, results[index]]));
}
