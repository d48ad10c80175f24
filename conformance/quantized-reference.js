// Has the libraries that define the formats pack models, and unpack them again.
import fs from 'node:fs';
import path from 'node:path';
import { randomTensors, writeTokenizer } from '../examples/sample/model.js';
import { writeJson, writeSafetensors } from '../examples/sample/safetensors.js';
import { scratchFolder, scratchPath } from '../test/support/scratch.js';
import { script } from './reference.js';
import { mlxPython, python, QUANTIZERS_TARGET } from './tools.js';

function jobOf({ packer, config, shapes, model = {} }) {
  const folder = scratchFolder();
  writeJson(folder, 'config.json', { ...model, quantization_config: config });
  writeTokenizer(folder);
  const floats = writeSafetensors(scratchPath('floats.safetensors'), randomTensors(shapes));
  const packed = path.join(folder, 'model.safetensors');
  return { packer, config, folder, floats, packed, expected: scratchPath('model.safetensors') };
}

function listFile(jobs) {
  const file = scratchPath('jobs.json');
  fs.writeFileSync(file, JSON.stringify(jobs));
  return file;
}

/** For each request, a quantized model's `folder`, its `packed` file, and the `expected` floats. */
export function packWithLibraries(requests) {
  const jobs = requests.map(jobOf);
  python(script('pack_sources.py'), QUANTIZERS_TARGET, listFile(jobs.filter(({ packer }) => packer !== 'mlx')));
  mlxPython(script('pack_mlx_mxfp4.py'), listFile(jobs.filter(({ packer }) => packer === 'mlx')));
  return jobs;
}
