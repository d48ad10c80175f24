import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import type { Inspection } from '../commands/inspect/index.js';
import { INSPECT_OPTIONS } from '../commands/inspect/options.js';
import { WeightsmithError } from '../errors.js';
import { inspectionReport } from '../report/inspection.js';
import { type OptionsOf, toggle } from '../run/options.js';
import { plainLines } from '../text/phrases.js';
import { openPage, type Page, printResult, runJob } from './console.js';
import { PAGE_FLAGS, READING_FLAGS, SOURCE_HELP, withFlags } from './flags.js';

const EXAMPLES = `
Examples:
  weightsmith inspect hf://openai-community/gpt2
  weightsmith inspect model.gguf --stats
  weightsmith inspect their-model.gguf --recipe > theirs.txt
  weightsmith inspect model.gguf --html model.html`;

/** A URL may have a query. */
const RECEIPT_NAME = /\.receipt\.json($|\?)/;

const FLAGS = {
  tensors: toggle('--tensors', 'list every tensor instead of folding repeated layers'),
  ...INSPECT_OPTIONS,
  ...PAGE_FLAGS,
  ...READING_FLAGS,
};

type InspectFlags = OptionsOf<typeof FLAGS>;

async function showReceipt(source: string, flags: InspectFlags, page: Page | undefined): Promise<void> {
  if (!page || flags.tensors || flags.stats || flags.recipe) {
    const remedy = 'Pass --html FILE without --tensors, --stats or --recipe, or name the model.';
    throw new WeightsmithError('usage', `A receipt can only be shown as a page. ${remedy}`);
  }
  const { inspectReceipt, latestReceipt } = await import('../commands/inspect/recorded.js');
  const { receiptPage } = await import('../report/page/pages.js');
  const recorded = await runJob(flags, (hooks) => inspectReceipt(source, hooks));
  page.write(receiptPage(recorded));
  if (flags.json) printResult(flags, latestReceipt(recorded.record), () => '');
}

async function inspectModel(source: string, flags: InspectFlags, page: Page | undefined): Promise<Inspection> {
  if (!page) {
    const { inspect } = await import('../commands/inspect/index.js');
    return runJob(flags, (hooks) => inspect(source, { ...flags, ...hooks }));
  }
  const { inspectWithReceipt } = await import('../commands/inspect/recorded.js');
  const { inspectionPage } = await import('../report/page/pages.js');
  const recorded = await runJob(flags, (hooks) => inspectWithReceipt(source, { ...flags, ...hooks }));
  page.write(inspectionPage(recorded.inspection, recorded));
  return recorded.inspection;
}

export function inspectCommand(): CommandUnknownOpts {
  const command = new Command('inspect')
    .description('describe a model from its headers: architecture, sizes, tensors and problems')
    .argument('<SRC>', `${SOURCE_HELP}; with --html, also a receipt`)
    .addHelpText('after', EXAMPLES);
  return withFlags(command, FLAGS).action(async (source, flags) => {
    const page = await openPage(flags, [source]);
    if (RECEIPT_NAME.test(source)) return showReceipt(source, flags, page);
    const inspection = await inspectModel(source, flags, page);
    printResult(flags, inspection, (paint) =>
      inspection.recipe === undefined
        ? inspectionReport(inspection, flags.tensors ?? flags.stats ?? false, paint)
        : plainLines(inspection.recipe.trimEnd()),
    );
  });
}
