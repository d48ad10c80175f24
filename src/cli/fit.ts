import { Command } from '@commander-js/extra-typings';
import { WeightsmithError } from '../errors.js';
import type { FitDialect } from '../fit/result.js';
import { parseSize } from '../text/phrases.js';
import { printResult, runJob } from './console.js';
import { htmlFlag, SOURCE_HELP, wholeNumber, withWritingFlags } from './flags.js';
import { openPage } from './page.js';

const EXAMPLES = `
Examples:
  weightsmith fit my-model --size 16GB --imatrix imatrix.gguf --output recipe.txt
  weightsmith convert my-model my-model.gguf --recipe recipe.txt --imatrix imatrix.gguf
  weightsmith fit my-model --bpw 4.5 --to mlx --output mlx-recipe.txt`;

function parseBits(text: string): number {
  if (/^(\d+\.?\d*|\.\d+)$/.test(text)) return Number(text);
  throw new WeightsmithError('usage', `--bpw takes a number of bits such as 4.5, not "${text}".`);
}

const parseList = (text: string): string[] => text.split(/[\s,]+/).filter((word) => word !== '');

export const fitCommand = withWritingFlags(
  new Command('fit')
    .description("choose each tensor's type for the best model of a given size, and write the recipe")
    .argument('<SRC>', SOURCE_HELP)
    .option('--size <size>', 'the budget for whole files, such as 16GB', (text) => parseSize(text, '--size'))
    .option('--bpw <n>', 'the budget for tensor data, in bits per weight', parseBits)
    .option('--output <recipe>', 'where to write the recipe (default: only show the result)')
    .addOption(htmlFlag)
    .option('--to <dialect>', 'gguf or mlx (default: told by --types, --recipe and SRC, or else gguf)')
    .option('--types <list>', 'the tensor types to choose among, such as q4_k,q6_k,q8_0', parseList)
    .option('--imatrix <file>', 'an importance matrix from llama-imatrix')
    .option('--measure <text-file>', "measure this model's sensitivities on a text, with llama-perplexity")
    .option('--llama-cpp <dir>', "the folder of llama.cpp's programs (default: on PATH)")
    .option('--time-limit <seconds>', 'how long --measure may take (default: 900)', wholeNumber('--time-limit'))
    .option('--recipe <file>', 'pattern=type rules that pin tensors')
    .option('--allow-requantize', 'quantize tensors that are quantized already')
    .option('--pre-tokenizer <name>', "llama.cpp's name for the pre-tokenizer, where it cannot be told"),
)
  .addHelpText('after', EXAMPLES)
  .action(async (source, flags) => {
    const page = await openPage(flags, [source, flags.output, flags.imatrix, flags.recipe, flags.measure]);
    const { fit } = await import('../commands/fit/index.js');
    const { fitReport } = await import('../report/written.js');
    // The job checks `to`, as it must for library callers too.
    const to = flags.to as FitDialect | undefined;
    const result = await runJob(flags, (hooks) => fit(source, { ...flags, to, ...hooks }));
    page?.write((await import('../report/page/pages.js')).fitPage(result));
    const written = flags.dryRun ? undefined : flags.output;
    if (flags.json || !flags.quiet || written === undefined)
      printResult(flags, result, (paint) => fitReport(result, { ...flags, written }, paint));
  });
