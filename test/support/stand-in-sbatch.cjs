// Stands in for sbatch: records its call in SBATCH_CALLS, and runs the script at once, for each task of an array.
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');

const { SBATCH_CALLS, SBATCH_REFUSES, SBATCH_ONLY_RECORDS } = process.env;
const options = process.argv.slice(2);
if (SBATCH_REFUSES && options.some((option) => option.startsWith(SBATCH_REFUSES))) {
  console.error('sbatch: error: Batch job submission failed: Job violates accounting/QOS policy');
  process.exit(1);
}
const script = fs.readFileSync(0, 'utf8');
const [, first = 1, last = first] = /--array=(\d+)(?:-(\d+))?/.exec(options.join(' ')) ?? [];
const failures = [];
for (let task = Number(first); task <= Number(last) && !SBATCH_ONLY_RECORDS; task++) {
  const env = { ...process.env, SLURM_ARRAY_TASK_ID: task };
  const { status, stderr } = spawnSync('bash', ['-c', script], { env, cwd: '/', encoding: 'utf8' });
  if (status !== 0) failures.push(stderr);
}
const calls = JSON.parse(fs.readFileSync(SBATCH_CALLS, 'utf8'));
fs.writeFileSync(SBATCH_CALLS, JSON.stringify([...calls, { options, script, failures }]));
console.log(`${71 + calls.length};cluster`);
