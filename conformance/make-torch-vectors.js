// Writes test/vectors/torch/files.json: small files from torch.save, and the tensors that each holds.
import fs from 'node:fs';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { scratchFolder } from '../test/support/scratch.js';
import { script } from './reference.js';
import { python } from './tools.js';

const folder = scratchFolder();
const expected = JSON.parse(python(script('torch_files.py'), folder, 'vectors'));
const files = fs.readdirSync(folder).map((name) => {
  const gzip = gzipSync(fs.readFileSync(path.join(folder, name))).toString('base64');
  return [name, { tensors: expected[name], gzip }];
});
fs.writeFileSync(
  new URL('../test/vectors/torch/files.json', import.meta.url),
  `${JSON.stringify(Object.fromEntries(files), null, 2)}\n`,
);
