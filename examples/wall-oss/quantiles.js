// Prints each dataset's 1st and 99th percentiles of actions and states, as JSON.
//   node examples/wall-oss/quantiles.js hf://x-square-robot/wall-oss-0.5 > quantiles.json
import { readValues, WeightsmithError } from 'weightsmith';

const FILES = { action: 'normalizer_action.pth', state: 'normalizer_propri.pth' };

/** A file holds `min.DATASET`, which is q01, and `delta.DATASET`, which is q99 less q01. */
async function quantilesIn(file) {
  const tensors = await readValues(file);
  const datasets = [...tensors.keys()].filter((key) => key.startsWith('min.')).map((key) => key.slice('min.'.length));
  const entries = datasets.sort().map((dataset) => {
    const [min, delta] = [tensors.get(`min.${dataset}`), tensors.get(`delta.${dataset}`)];
    if (delta?.values.length !== min.values.length) fail(`${file} has no delta.${dataset} to go with min.${dataset}.`);
    const q99 = min.values.map((low, dimension) => low + delta.values[dimension]);
    return [dataset, { q01: [...min.values], q99: [...q99] }];
  });
  return Object.fromEntries(entries);
}

function fail(message) {
  console.error(message);
  process.exit(2);
}

const folder = process.argv[2]?.replace(/\/$/, '') ?? fail('Name the folder or repository that has the normalizers.');
try {
  const quantiles = {};
  for (const [role, name] of Object.entries(FILES)) quantiles[role] = await quantilesIn(`${folder}/${name}`);
  console.log(JSON.stringify(quantiles, null, 2));
} catch (error) {
  if (!(error instanceof WeightsmithError)) throw error;
  fail(error.message);
}
