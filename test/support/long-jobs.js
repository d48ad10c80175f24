import fs from 'node:fs';
import path from 'node:path';
import { workspacePath } from '../../dist/io/output/workspace.js';
import { randomTensors } from '../../examples/sample/model.js';
import { writeShards } from '../../examples/sample/safetensors.js';
import { refuses } from './command.js';
import { fileHash } from './models.js';
import { scratchPath } from './scratch.js';

export const USER_FILES = { 'NOTES.md': 'notes', '.git/HEAD': 'ref', 'evals/mmlu.json': '{}', '.DS_Store': 'finder' };

/** Writes these texts, by their relative names, and gives the folder. */
export function addFiles(folder, texts) {
  for (const [name, text] of Object.entries(texts)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    fs.writeFileSync(path.join(folder, name), text);
  }
  return folder;
}

/** A folder with a config and BF16 tensors of 512 bytes each, which converts in no time. */
export function tinyModel(tensors, shards = 1) {
  const folder = addFiles(scratchPath('tiny'), { 'config.json': '{"torch_dtype": "bfloat16"}' });
  const shapes = Array.from({ length: tensors }, (_, index) => [`w${index}`, [16, 16]]);
  writeShards(folder, randomTensors(shapes, 'BF16'), shards);
  return folder;
}

/** The hash of each file that a job left under a final name. Those that hold the time are left out. */
export function outputHashes(destination) {
  const folder = fs.statSync(destination, { throwIfNoEntry: false })?.isDirectory()
    ? destination
    : path.dirname(destination);
  const names = fs
    .readdirSync(folder, { recursive: true })
    .filter((name) => !/^\.weightsmith-|receipt|manifest/i.test(name));
  const files = names.filter((name) => fs.statSync(path.join(folder, name)).isFile()).sort();
  return Object.fromEntries(files.map((name) => [name, fileHash(path.join(folder, name))]));
}

/** What a receipt says of the output, which does not depend on how the job was run. */
export function resultsIn({ files, values, dropped }) {
  return JSON.parse(JSON.stringify({ files: files.filter(({ name }) => !/manifest/i.test(name)), values, dropped }));
}

/** Runs a job until it has done a share of its bytes. */
export function stopAt(share, job, source, destination, options) {
  const controller = new AbortController();
  const onProgress = ({ doneBytes, totalBytes }) => doneBytes >= share * totalBytes && controller.abort();
  const run = job(source, destination, { ...options, signal: controller.signal, onProgress });
  return refuses(run, 'interrupted', /The same command carries on/);
}

export const inWorkspace = (destination, ...names) => path.join(workspacePath(destination), ...names);

export function flipByte(file, position) {
  const descriptor = fs.openSync(file, 'r+');
  const byte = Buffer.alloc(1);
  fs.readSync(descriptor, byte, 0, 1, position);
  fs.writeSync(descriptor, Buffer.of(byte[0] ^ 0x10), 0, 1, position);
  fs.closeSync(descriptor);
}
