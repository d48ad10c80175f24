// Writes test/vectors/families/NAME.json for each model of python/families.py, encoders.py and projectors.py.
// `npm run format` then lays them out.
import fs from 'node:fs';
import path from 'node:path';
import { groupBy } from '../dist/group-by.js';
import { readTensors } from '../test/support/models.js';
import { withPictures } from '../test/support/pictures.js';
import { modelOf, settingsOf, sumTensors, vectorFile } from '../test/vectors/families/index.js';
import { askJudges, ENCODERS_WITH_PEER, PLAIN_FAMILIES, PROJECTORS, plannedModel } from './families.js';

/** Folds the names that differ only in one number, the last of them first, and have one shape. */
function folded(shapes) {
  let entries = shapes;
  for (const number of [/(?<=\.\d+\..*[._])\d+(?=\.)/, /(?<=\.)\d+(?=\.)/]) {
    const groups = groupBy(entries, ([name, shape]) => `${name.replace(number, '#')} ${shape}`);
    entries = [...groups.values()].map((group) => {
      const [[name, shape]] = group;
      const numbers = group.map(([each]) => number.exec(each)?.[0]);
      return [group.length > 1 ? name.replace(number, `{${numbers}}`) : name, shape];
    });
  }
  return Object.fromEntries(entries);
}

/** sentence-transformers' settings, and what makes a reranker of a language model. */
function sideFilesOf(folder) {
  const names = fs.readdirSync(folder, { recursive: true }).sort();
  const wanted = names.filter((name) =>
    /^(modules\.json|added_tokens\.json|README\.md|\d+_\w+\/config\.json)$/.test(name),
  );
  const contentOf = (name) => (name.endsWith('.json') ? JSON.parse : String)(fs.readFileSync(path.join(folder, name)));
  return wanted.map((name) => [name, contentOf(name)]);
}

async function describeModel(folder) {
  const tensors = Object.entries(await readTensors(folder));
  const isInteger = ([, { dtype }]) => dtype === 'I64';
  const valuesOf = ({ data }) => Array.from(new BigInt64Array(new Uint8Array(data).buffer), String);
  const integers = tensors.filter(isInteger).map(([name, tensor]) => [name, valuesOf(tensor)]);
  const files = sideFilesOf(folder);
  return {
    config: JSON.parse(fs.readFileSync(path.join(folder, 'config.json'), 'utf8')),
    shapes: folded(tensors.filter((entry) => !isInteger(entry)).map(([name, { shape }]) => [name, shape])),
    ...(integers.length > 0 && { integers: Object.fromEntries(integers) }),
    ...(files.length > 0 && { files: Object.fromEntries(files) }),
  };
}

/** transformers refuses a float that has lost its decimal point, so the folder gets the config as it was saved. */
function withSeededWeights({ folder, vector }) {
  const seeded = modelOf(vector);
  fs.copyFileSync(path.join(folder, 'config.json'), path.join(seeded, 'config.json'));
  return seeded;
}

function runAll(jobs) {
  for (const [outcome] of askJudges(jobs.map((job) => [job]))) outcome();
}

/** These are enough for each projector's tensor map. */
const WITH_VECTOR = /^projector_(idefics3|qwen2_5_vl|qwen3_vl|gemma3|gemma4_clipped|ministral3)$/;

const models = [...PLAIN_FAMILIES, ...ENCODERS_WITH_PEER, ...PROJECTORS.filter((name) => WITH_VECTOR.test(name))].map(
  (name) => plannedModel(name),
);
runAll(models.map(({ build }) => build));
for (const model of models) model.vector = await describeModel(model.folder);
runAll(
  models.map((model) => {
    const [folder, mmproj] = [withSeededWeights(model), PROJECTORS.includes(model.name)];
    return { ...model.convert, folder: mmproj ? withPictures(folder) : folder, mmproj };
  }),
);

for (const { name, vector, converted } of models) {
  // The converter rounds one matrix of Gemma 3's projector to F16, whatever it is asked for.
  const exact = (await sumTensors(converted)).filter(({ description }) => !description.includes(' F16 '));
  const sums = exact.map(({ description, sum }) => [description, Number(sum.toPrecision(7))]);
  const gguf = { settings: await settingsOf(converted), sums: Object.fromEntries(sums) };
  fs.writeFileSync(vectorFile(name.replace('projector_', 'projectors/')), `${JSON.stringify({ ...vector, gguf })}\n`);
}
