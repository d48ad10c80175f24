// Writes test/vectors/kernels/affine.json: what mlx and numpy make of the inputs in inputs.js beside it.
import fs from 'node:fs';
import { affineName, EVERY_AFFINE } from '../dist/quant/mlx/index.js';
import { comparableBytes, digest, encodedBytes } from '../test/vectors/kernels/harness.js';
import {
  AFFINE_VALUES_EACH,
  sampleBytes,
  sampleEveryDistribution,
  sampleNotFinite,
} from '../test/vectors/kernels/inputs.js';
import { referenceCastCounts, referenceDecode, referenceEncode } from './affine-reference.js';

const names = EVERY_AFFINE.map(affineName);
const mlxNames = names.filter((name) => name.startsWith('MLX'));
const values = sampleEveryDistribution(AFFINE_VALUES_EACH);

const digestsByName = (keys, results) => Object.fromEntries(keys.map((name, at) => [name, digest(results[at])]));

const encoded = referenceEncode(names, values);
const withNoise = names.map((name, at) =>
  Buffer.concat([encoded[at], sampleBytes(encodedBytes(name, AFFINE_VALUES_EACH))]),
);
const decoded = referenceDecode(names, withNoise, values.length + AFFINE_VALUES_EACH);

const expected = {
  encoded: digestsByName(names, encoded),
  decodedWithNoise: digestsByName(names, decoded.map(comparableBytes)),
  encodedNotFinite: digestsByName(mlxNames, referenceEncode(mlxNames, sampleNotFinite())),
  everyBf16ToF16: referenceCastCounts(),
};
fs.writeFileSync(
  new URL('../test/vectors/kernels/affine.json', import.meta.url),
  `${JSON.stringify(expected, null, 2)}\n`,
);
