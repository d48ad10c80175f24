// Runs the properties of this folder for longer than `npm test` does: npm run fuzz -- [--seed N] [--scale N]
import { spawnSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';

const { seed, scale } = parseArgs({
  options: { seed: { type: 'string', default: String(randomInt(2 ** 31)) }, scale: { type: 'string', default: '50' } },
}).values;
if (![seed, scale].every((text) => /^\d+$/.test(text))) throw new Error('--seed and --scale take whole numbers.');

const again = `To repeat this run: npm run fuzz -- --seed ${seed} --scale ${scale}`;
console.log(again);
const env = { ...process.env, FUZZ_SEED: seed, FUZZ_SCALE: scale };
const { status } = spawnSync(process.execPath, ['scripts/run-tests.js', 'test/fuzz'], { stdio: 'inherit', env });
if (status !== 0) console.log(again);
process.exit(status ?? 1);
