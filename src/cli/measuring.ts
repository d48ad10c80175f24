// The command lines of the commands that run a model in llama.cpp.
import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { EVAL_OPTIONS } from '../commands/eval/options.js';
import { IMATRIX_OPTIONS } from '../commands/imatrix/options.js';
import { ggufWithin } from '../io/model-name.js';
import { evaluationReport, imatrixReport } from '../report/measured.js';
import { toggle } from '../run/options.js';
import {
  openPage,
  PAGE_FLAGS,
  printResult,
  READING_FLAGS,
  runJob,
  SOURCE_HELP,
  WRITING_FLAGS,
  withFlags,
} from './console.js';

const DRY_RUN = { dryRun: toggle('--dry-run', 'check everything, say how much disk it takes, and run nothing') };

const IMATRIX_EXAMPLES = `
Needs llama.cpp's llama-imatrix. The built-in text was written by a language model.

Examples:
  weightsmith imatrix my-model my-imatrix.gguf
  weightsmith convert my-model my-model-mlx --type mlx-4bit --imatrix my-imatrix.gguf`;

export function imatrixCommand(): CommandUnknownOpts {
  const command = new Command('imatrix')
    .description('make an importance matrix, with which quantizing loses less')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<OUT.gguf>', 'the file to write')
    .addHelpText('after', IMATRIX_EXAMPLES);
  const declared = { ...IMATRIX_OPTIONS, ...WRITING_FLAGS, ...DRY_RUN };
  return withFlags(command, declared).action(async (source, output, flags) => {
    const { imatrix } = await import('../commands/imatrix/index.js');
    const result = await runJob(flags, (hooks) => imatrix(source, output, { ...flags, ...hooks }));
    if (flags.json || !flags.quiet || result.dryRun)
      printResult(flags, result, () => imatrixReport(result, ggufWithin(output, source, 'imatrix'), process.uptime()));
  });
}

const EVAL_EXAMPLES = `
Needs llama.cpp's llama-perplexity. The built-in text was written by a language model.

Examples:
  weightsmith eval my-model model.gguf my-model-mlx
  weightsmith eval my-model model.gguf --text sample.txt --html quality.html`;

export function evalCommand(): CommandUnknownOpts {
  const command = new Command('eval')
    .description("measure how far some models' predictions are from a reference's")
    .argument('<REFERENCE>', `usually the unquantized model: ${SOURCE_HELP}`)
    .argument('<MODEL...>', 'the models to judge, in any formats')
    .addHelpText('after', EVAL_EXAMPLES);
  const declared = { ...EVAL_OPTIONS, ...PAGE_FLAGS, ...DRY_RUN, ...READING_FLAGS };
  return withFlags(command, declared).action(async (reference, models, flags) => {
    const page = await openPage(flags, [reference, ...models, flags.text]);
    const { evaluate } = await import('../commands/eval/index.js');
    const evaluation = await runJob(flags, (hooks) => evaluate(reference, models, { ...flags, ...hooks }));
    page?.write((await import('../report/page/pages.js')).evaluationPage(evaluation));
    printResult(flags, evaluation, (paint) => evaluationReport(evaluation, paint));
  });
}
