// Stands in for llama-perplexity, and records each call as a line of PERPLEXITY_CALLS.
// A trial's divergence is the sum of PERPLEXITY_DAMAGE, or else 0.001, over the tensors that its receipt has below Q8_0.
const fs = require('node:fs');

const { PERPLEXITY_CALLS, PERPLEXITY_DAMAGE = '{}', PERPLEXITY_FAULT, PERPLEXITY_HANGS_AT } = process.env;
const words = process.argv.slice(2);
const after = (flag) => words[words.indexOf(flag) + 1];
const model = after('-m');
const receiptFile = `${model}.receipt.json`;
const files = fs.existsSync(receiptFile) ? JSON.parse(fs.readFileSync(receiptFile, 'utf8')).files : [];
const tensors = files[0]?.tensors ?? [];
const types = tensors.map(({ dtype }) => dtype);
const probed = tensors.filter(({ dtype }) => !['Q8_0', 'F32'].includes(dtype)).map(({ name }) => name);
const text = words.includes('-f') ? fs.readFileSync(after('-f'), 'utf8') : undefined;
fs.appendFileSync(PERPLEXITY_CALLS, `${JSON.stringify({ pid: process.pid, model, types, probed, text })}\n`);
const call = fs.readFileSync(PERPLEXITY_CALLS, 'utf8').trim().split('\n').length;

if (call === Number(PERPLEXITY_HANGS_AT)) {
  setTimeout(() => undefined, 60_000);
} else if (PERPLEXITY_FAULT === 'load') {
  console.error("llama_model_load: error loading model: unknown model architecture: 'llama'");
  process.exit(1);
} else if (PERPLEXITY_FAULT === 'short') {
  console.error('perplexity: the data file you provided tokenizes to only 7 tokens');
} else if (text !== undefined) {
  fs.writeFileSync(after('--kl-divergence-base'), '_logits_');
  console.log('[1]9.0000,[2]8.0000,');
  console.error('Final estimate: PPL = 8.0000 +/- 0.50000');
} else {
  const damage = JSON.parse(PERPLEXITY_DAMAGE);
  const sum = probed.reduce((total, name) => total + (damage[name] ?? 0.001), 0);
  console.log(`Mean    KLD:   ${PERPLEXITY_FAULT === 'nan-later' && call > 2 ? '-nan' : sum.toFixed(6)} ±   0.000100`);
  console.log('Mean PPL(Q)                   :   9.000000 ±   0.750000');
  const isCut = PERPLEXITY_FAULT === 'cut' || (PERPLEXITY_FAULT === 'cut-once' && call === 2);
  if (!isCut) console.log('99.0%   KLD:   0.250000\nSame top p: 87.500 ± 2.000 %');
}
