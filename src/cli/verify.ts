import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { VERIFY_OPTIONS } from '../commands/verify/options.js';
import { verificationReport } from '../report/inspection.js';
import { printResult, runJob } from './console.js';
import { READING_FLAGS, SOURCE_HELP, withFlags } from './flags.js';

const EXAMPLES = `
Exits with 0 if no fault is found, and with 1 on a finding.

Examples:
  weightsmith verify my-download
  weightsmith verify hf://openai-community/gpt2
  weightsmith verify mixed.gguf --source my-model --input recipes/mine.txt`;

export function verifyCommand(): CommandUnknownOpts {
  const command = new Command('verify')
    .description("check a model's structure and values, and its hashes if it has a receipt")
    .argument('<PATH>', `a receipt, ${SOURCE_HELP}`)
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...VERIFY_OPTIONS, ...READING_FLAGS }).action(async (path, flags) => {
    const { verify } = await import('../commands/index.js');
    const verification = await runJob(flags, (hooks) => verify(path, { ...flags, ...hooks }));
    if (flags.json || !flags.quiet || !verification.ok)
      printResult(flags, verification, (paint) => verificationReport(verification, paint));
    if (!verification.ok) process.exitCode = 1;
  });
}
