import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { DIFF_OPTIONS } from '../commands/diff/options.js';
import { openPage, printResult, runJob } from './console.js';
import { PAGE_FLAGS, READING_FLAGS, SOURCE_HELP, withFlags } from './flags.js';

const EXAMPLES = `
Exits with 0 if every weight is identical or close, and with 1 on a difference.

Examples:
  weightsmith diff my-model model.gguf
  weightsmith diff hf://openai-community/gpt2 gpt2-mlx --json
  weightsmith diff base tuned --tolerance 0.01 --html changes.html`;

export function diffCommand(): CommandUnknownOpts {
  const command = new Command('diff')
    .description('compare two models in any formats, and name the cause of each difference')
    .argument('<A>', SOURCE_HELP)
    .argument('<B>', 'the same')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...DIFF_OPTIONS, ...PAGE_FLAGS, ...READING_FLAGS }).action(async (a, b, flags) => {
    const page = await openPage(flags, [a, b]);
    const { diffWithWeights } = await import('../commands/diff/index.js');
    const { diffReport } = await import('../report/diff.js');
    const compared = await runJob(flags, (hooks) => diffWithWeights(a, b, { ...flags, ...hooks }));
    const { comparison } = compared;
    page?.write((await import('../report/page/pages.js')).diffPage(compared));
    if (flags.json || !flags.quiet || comparison.differs)
      printResult(flags, comparison, (paint) => diffReport(comparison, paint));
    if (comparison.differs) process.exitCode = 1;
  });
}
