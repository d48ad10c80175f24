// Stands in for llama-imatrix as release 9222 has it, which measures a head only if it is a tensor of its own.
// It records its call in IMATRIX_CALL, and leaves the experts of IMATRIX_UNREACHED without a token.
const fs = require('node:fs');

const { IMATRIX_CALL, IMATRIX_UNREACHED = '[]' } = process.env;
const words = process.argv.slice(2);
const after = (flag) => words[words.indexOf(flag) + 1];

async function main() {
  const { inspect } = await import('../../dist/index.js');
  const { ggufMatrix, importanceEntries } = await import('./imatrix.js');
  const model = after('-m');
  const [{ tensors }] = (await inspect(model)).files;
  const text = fs.readFileSync(after('-f'), 'utf8');
  if (IMATRIX_CALL) fs.writeFileSync(IMATRIX_CALL, JSON.stringify({ words, model, tensors, text }));

  const entries = importanceEntries(tensors, words.includes('--process-output') ? /^(blk|output)\./ : /^blk\./);
  for (const { counts } of entries.filter((entry) => entry.counts.length > 1)) {
    for (const expert of JSON.parse(IMATRIX_UNREACHED)) counts[expert] = 0;
  }
  console.error('compute_imatrix: computing over 2 chunks, n_ctx=512');
  console.log('[1]9.0000,[2]8.0000,');
  fs.copyFileSync(ggufMatrix(entries), after('-o'));
}

void main();
