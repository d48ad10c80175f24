import { Command } from '@commander-js/extra-typings';
import { inspectionReport } from '../report/inspection.js';
import { plainLines } from '../report/terminal.js';
import { printResult, runJob } from './console.js';
import { jsonFlag, memoryFlag, quietFlag, SOURCE_HELP, threadsFlag } from './flags.js';

const EXAMPLES = `
Examples:
  weightsmith inspect hf://openai-community/gpt2
  weightsmith inspect model.gguf --stats
  weightsmith inspect model.gguf --recipe > recipe.txt`;

export const inspectCommand = new Command('inspect')
  .description('describe a model from its headers: architecture, sizes, tensors and problems')
  .argument('<SRC>', SOURCE_HELP)
  .option('--tensors', 'list every tensor instead of folding repeated layers')
  .option('--stats', "read every value too: each tensor's range, mean, zeros, NaN and infinities")
  .option('--recipe', 'print only the recipe that gives each tensor its type again')
  .addOption(threadsFlag)
  .addOption(memoryFlag)
  .addOption(jsonFlag)
  .addOption(quietFlag)
  .addHelpText('after', EXAMPLES)
  .action(async (source, flags) => {
    const { inspect } = await import('../jobs/inspect/index.js');
    const inspection = await runJob(flags, (hooks) => inspect(source, { ...flags, ...hooks }));
    printResult(flags, inspection, (paint) =>
      inspection.recipe === undefined
        ? inspectionReport(inspection, flags.tensors ?? flags.stats ?? false, paint)
        : plainLines(inspection.recipe.trimEnd()),
    );
  });
