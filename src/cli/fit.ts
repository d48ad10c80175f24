import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { FIT_OPTIONS } from '../commands/fit/options.js';
import { fitReport } from '../report/written.js';
import { openPage, printResult, runJob } from './console.js';
import { PAGE_FLAGS, SOURCE_HELP, WRITING_FLAGS, withFlags } from './flags.js';

const EXAMPLES = `
Examples:
  weightsmith fit my-model --size 16GB --imatrix imatrix.gguf --output recipe.txt
  weightsmith convert my-model my-model.gguf --recipe recipe.txt --imatrix imatrix.gguf
  weightsmith fit my-model --bpw 4.5 --to mlx --output mlx-recipe.txt`;

// `--html` is listed beside `--output`.
const { size, bpw, output, ...others } = FIT_OPTIONS;
const FLAGS = { size, bpw, output, ...PAGE_FLAGS, ...others, ...WRITING_FLAGS };

export function fitCommand(): CommandUnknownOpts {
  const command = new Command('fit')
    .description("choose each tensor's type for the best model of a given size, and write the recipe")
    .argument('<SRC>', SOURCE_HELP)
    .addHelpText('after', EXAMPLES);
  return withFlags(command, FLAGS).action(async (source, flags) => {
    const page = await openPage(flags, [source, flags.output, flags.imatrix, flags.recipe, flags.measure]);
    const { fit } = await import('../commands/fit/index.js');
    const { FIT_FORMATS, formatNamed } = await import('../formats/target.js');
    const result = await runJob(flags, (hooks) => fit(source, { ...flags, ...hooks }));
    page?.write((await import('../report/page/pages.js')).fitPage(result));
    const written = flags.dryRun ? undefined : flags.output;
    const imatrix = formatNamed(result.to, FIT_FORMATS).output.settings.includes('imatrix') ? flags.imatrix : undefined;
    if (flags.json || !flags.quiet || written === undefined)
      printResult(flags, result, (paint) => fitReport(result, { ...flags, written, imatrix }, paint));
  });
}
