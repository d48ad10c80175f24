// Makes small random models, and shows five jobs on them with the real command. Needs no network.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { dbrx } from './sample/dbrx.js';
import { llamaConfig, llamaShapes, randomTensors, writeModel } from './sample/model.js';
import { qwen35Moe } from './sample/qwen35.js';

const COMMAND = fileURLToPath(new URL('../dist/cli/main.js', import.meta.url));
const SHOWN_LINES = 4;

/** `commandLine` has no word with a space in it. */
function weightsmith(commandLine, expectedStatus = 0) {
  console.log(`$ weightsmith ${commandLine}`);
  const [words, redirection] = commandLine.split(' > ');
  const { status, stdout, stderr } = spawnSync(process.execPath, [COMMAND, ...words.split(' ')], { encoding: 'utf8' });
  process.stdout.write(stderr);
  if (redirection) fs.writeFileSync(redirection, stdout);
  else process.stdout.write(stdout);
  if (status !== expectedStatus) throw new Error(`The command exited with ${status}, not ${expectedStatus}.`);
}

/** Shows the start of a list that a file holds. */
function excerpt(title, lines) {
  console.log(`${title}:`);
  for (const line of lines.slice(0, SHOWN_LINES)) console.log(`  ${line}`);
  if (lines.length > SHOWN_LINES) console.log(`  … and ${lines.length - SHOWN_LINES} more`);
}

function writeText(file, lines) {
  fs.writeFileSync(file, `${lines.join('\n')}\n`);
  excerpt(file, lines);
}

const readJson = (file) => JSON.parse(fs.readFileSync(file, 'utf8'));
const writeSample = (folder, { config, shapes }) => writeModel(folder, config, randomTensors(shapes));

function writeMixture() {
  // MLX's groups hold 64 values.
  const { config, shapes } = qwen35Moe({
    moe_intermediate_size: 64,
    shared_expert_intermediate_size: 128,
    mtp_num_hidden_layers: 0,
  });
  writeSample('qwen35-moe', { config, shapes: shapes.filter(([name]) => !/^mtp\.|\.visual\./.test(name)) });
}

function packForFlashMoe() {
  weightsmith('convert qwen35-moe qwen35-mlx --type mlx-4bit');
  weightsmith('pack qwen35-mlx flash-pack');
  const { tensors } = readJson('flash-pack/model_weights.json');
  const line = ([name, { dtype, shape, offset, size }]) => `${name}  ${dtype} [${shape}], ${size} bytes at ${offset}`;
  excerpt('flash-pack/model_weights.json', Object.entries(tensors).map(line));
}

function castToF16() {
  weightsmith('cast qwen35-mlx qwen35-fp16 --repo-id me/qwen35-fp16');
  const [shard] = readJson('qwen35-fp16/conversion_manifest.json').safetensors;
  const hashes = [shard.source_sha256, shard.output_sha256].map((hash) => hash.slice(0, 12)).join(' -> ');
  const line = ({ name, old_dtype: before, new_dtype: after }) => `${name}  ${before} -> ${after}`;
  excerpt('qwen35-fp16/conversion_manifest.json', [`${shard.name}  SHA-256 ${hashes}`, ...shard.tensors.map(line)]);
}

function auditPort() {
  const config = llamaConfig();
  const shapes = llamaShapes(config);
  const asItsAuthorsNamedIt = ([name, shape]) => [name.replace('mlp.down_proj', 'feed_forward.w2'), shape];
  writeSample('target', { config, shapes });
  writeSample('original', { config, shapes: shapes.map(asItsAuthorsNamedIt) });
  weightsmith('audit original --against target', 1);
  writeText('port.yaml', [
    'version: 1',
    'steps:',
    String.raw`  - rename: '(.*)\.feed_forward\.w2\.weight'`,
    '    to: "$1.mlp.down_proj.weight"',
  ]);
  weightsmith('audit original --against target --map port.yaml --json > audit.json');
  const { mapped, mapped_count: count, fault_count: faults } = readJson('audit.json');
  const renamed = mapped.filter(({ source, destination }) => source !== destination);
  const line = ({ source, destination }) => `${source} -> ${destination}`;
  excerpt(`audit.json has ${count} tensors and ${faults} faults. Renamed`, renamed.map(line));
}

function quantizeByRecipe() {
  writeText('rules.txt', ['ffn_(gate|up|down)_exps=q4_0', 'ssm_(alpha|beta|out)=f16']);
  weightsmith('convert qwen35-moe qwen35-moe.gguf --type q8_0 --recipe rules.txt');
  weightsmith('inspect qwen35-moe.gguf --recipe > recipe.txt');
  excerpt('recipe.txt, with a rule for each tensor', fs.readFileSync('recipe.txt', 'utf8').trim().split('\n'));
}

function shardAsFp4() {
  writeSample('dbrx', dbrx());
  weightsmith('convert dbrx dbrx-fp4 --type bnb-fp4 --split-experts --max-shard-size 50KB');
  const { weight_map: shards } = readJson('dbrx-fp4/model.safetensors.index.json');
  const line = ([name, shard]) => `${name}  ${shard}`;
  excerpt('dbrx-fp4/model.safetensors.index.json', Object.entries(shards).map(line));
}

const JOBS = {
  'Pack a mixture of experts for flash-moe': packForFlashMoe,
  'Cast BF16 to F16, with a manifest': castToF16,
  'Audit the names of a port': auditPort,
  'Write a GGUF by a recipe, and read the recipe back': quantizeByRecipe,
  'Quantize to FP4, in shards with an index': shardAsFp4,
};

process.chdir(fs.mkdtempSync(path.join(os.tmpdir(), 'weightsmith-demo-')));
writeMixture();
for (const [index, [title, job]] of Object.entries(JOBS).entries()) {
  console.log(`\n== ${index + 1}. ${title}\n`);
  job();
}
console.log(`\nThe models and all that was written are in ${process.cwd()}`);
