import { Command } from '@commander-js/extra-typings';
import { verificationReport } from '../report/inspection.js';
import { printResult, runJob } from './console.js';
import { collect, SOURCE_HELP, withReadingFlags } from './flags.js';

const EXAMPLES = `
Exits with 0 if no fault is found, and with 1 on a finding.

Examples:
  weightsmith verify my-download
  weightsmith verify hf://openai-community/gpt2
  weightsmith verify mixed.gguf --source my-model --input recipes/mine.txt`;

export const verifyCommand = withReadingFlags(
  new Command('verify')
    .description("check a model's structure and values, and its hashes if it has a receipt")
    .argument('<PATH>', `a receipt, ${SOURCE_HELP}`)
    .option('--source <SRC>', 'replay the receipt, to confirm that the model comes from this source')
    .option(
      '--input <file>',
      'a recipe, map, adapter or importance matrix that the receipt names; may be repeated',
      collect,
    ),
)
  .addHelpText('after', EXAMPLES)
  .action(async (path, flags) => {
    const { verify } = await import('../commands/verify/index.js');
    const verification = await runJob(flags, (hooks) => verify(path, { ...flags, inputs: flags.input, ...hooks }));
    if (flags.json || !flags.quiet || !verification.ok)
      printResult(flags, verification, (paint) => verificationReport(verification, paint));
    if (!verification.ok) process.exitCode = 1;
  });
