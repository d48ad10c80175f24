// The command lines of the commands that read a model and report on it.
import { Argument, Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { AUDIT_OPTIONS } from '../commands/audit/options.js';
import { DIFF_OPTIONS } from '../commands/diff/options.js';
import { FIT_OPTIONS } from '../commands/fit/options.js';
import type { Inspection } from '../commands/inspect/index.js';
import { INSPECT_OPTIONS } from '../commands/inspect/options.js';
import { VERIFY_OPTIONS } from '../commands/verify/options.js';
import { WeightsmithError } from '../errors.js';
import { auditReport } from '../report/audit.js';
import { inspectionReport, verificationReport } from '../report/inspection.js';
import { architecturesReport, typesReport } from '../report/listing.js';
import { fitReport } from '../report/written.js';
import { type OptionsOf, toggle } from '../run/options.js';
import { plainLines } from '../text/phrases.js';
import {
  OUTPUT_FLAGS,
  openPage,
  PAGE_FLAGS,
  type Page,
  printResult,
  READING_FLAGS,
  runJob,
  SOURCE_HELP,
  WRITING_FLAGS,
  withFlags,
} from './console.js';

const INSPECT_EXAMPLES = `
Examples:
  weightsmith inspect hf://openai-community/gpt2
  weightsmith inspect model.gguf --stats
  weightsmith inspect their-model.gguf --recipe > theirs.txt
  weightsmith inspect model.gguf --html model.html`;

/** A URL may have a query. */
const RECEIPT_NAME = /\.receipt\.json($|\?)/;

const INSPECT_FLAGS = {
  tensors: toggle('--tensors', 'list every tensor instead of folding repeated layers'),
  ...INSPECT_OPTIONS,
  ...PAGE_FLAGS,
  ...READING_FLAGS,
};

type InspectFlags = OptionsOf<typeof INSPECT_FLAGS>;

async function showReceipt(source: string, flags: InspectFlags, page: Page | undefined): Promise<void> {
  if (!page || flags.tensors || flags.stats || flags.recipe) {
    const remedy = 'Pass --html FILE without --tensors, --stats or --recipe, or name the model.';
    throw new WeightsmithError('usage', `A receipt can only be shown as a page. ${remedy}`);
  }
  const { inspectReceipt } = await import('../commands/inspect/recorded.js');
  const { receiptPage } = await import('../report/page/pages.js');
  const recorded = await runJob(flags, (hooks) => inspectReceipt(source, hooks));
  page.write(receiptPage(recorded));
  if (flags.json) printResult(flags, recorded.record.receipts.at(-1), () => '');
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
    .addHelpText('after', INSPECT_EXAMPLES);
  return withFlags(command, INSPECT_FLAGS).action(async (source, flags) => {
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

const VERIFY_EXAMPLES = `
Exits with 0 if no fault is found, and with 1 on a finding.

Examples:
  weightsmith verify my-download
  weightsmith verify hf://openai-community/gpt2
  weightsmith verify mixed.gguf --source my-model --input recipes/mine.txt`;

export function verifyCommand(): CommandUnknownOpts {
  const command = new Command('verify')
    .description("check a model's structure and values, and its hashes if it has a receipt")
    .argument('<PATH>', `a receipt, ${SOURCE_HELP}`)
    .addHelpText('after', VERIFY_EXAMPLES);
  return withFlags(command, { ...VERIFY_OPTIONS, ...READING_FLAGS }).action(async (path, flags) => {
    const { verify } = await import('../commands/index.js');
    const verification = await runJob(flags, (hooks) => verify(path, { ...flags, ...hooks }));
    if (flags.json || !flags.quiet || !verification.ok)
      printResult(flags, verification, (paint) => verificationReport(verification, paint));
    if (!verification.ok) process.exitCode = 1;
  });
}

const AUDIT_EXAMPLES = `
Examples:
  weightsmith audit my-port --against my-model --note reviewer=ada --json > audit.json
  weightsmith audit model.pth --map port.yaml --against hf://owner/reference-model`;

export function auditCommand(): CommandUnknownOpts {
  const command = new Command('audit')
    .description("check from headers that a model's tensors map onto another's; exit 1 if they do not")
    .argument('<SRC>', SOURCE_HELP)
    .addHelpText('after', AUDIT_EXAMPLES);
  return withFlags(command, { ...AUDIT_OPTIONS, ...OUTPUT_FLAGS }).action(async (source, flags) => {
    const { audit } = await import('../commands/audit/index.js');
    const result = await runJob(flags, (hooks) => audit(source, { ...flags, ...hooks }));
    printResult(flags, result, (paint) => auditReport(result, paint));
    if (result.fault_count > 0) process.exitCode = 1;
  });
}

const DIFF_EXAMPLES = `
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
    .addHelpText('after', DIFF_EXAMPLES);
  return withFlags(command, { ...DIFF_OPTIONS, ...PAGE_FLAGS, ...READING_FLAGS }).action(async (a, b, flags) => {
    const page = await openPage(flags, [a, b, flags.map]);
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

const FIT_EXAMPLES = `
Examples:
  weightsmith fit my-model --size 16GB --imatrix imatrix.gguf --output recipe.txt
  weightsmith convert my-model my-model.gguf --recipe recipe.txt --imatrix imatrix.gguf
  weightsmith fit my-model --bpw 4.5 --to mlx --output mlx-recipe.txt`;

// `--html` is listed beside `--output`.
const { size, bpw, output, ...OTHER_FIT_OPTIONS } = FIT_OPTIONS;
const FIT_FLAGS = { size, bpw, output, ...PAGE_FLAGS, ...OTHER_FIT_OPTIONS, ...WRITING_FLAGS };

export function fitCommand(): CommandUnknownOpts {
  const command = new Command('fit')
    .description("choose each tensor's type for the best model of a given size, and write the recipe")
    .argument('<SRC>', SOURCE_HELP)
    .addHelpText('after', FIT_EXAMPLES);
  return withFlags(command, FIT_FLAGS).action(async (source, flags) => {
    const page = await openPage(flags, [source, flags.output, flags.imatrix, flags.recipe, flags.measure]);
    const { fit } = await import('../commands/fit/index.js');
    const result = await runJob(flags, (hooks) => fit(source, { ...flags, ...hooks }));
    page?.write((await import('../report/page/pages.js')).fitPage(result));
    const written = flags.dryRun ? undefined : flags.output;
    if (flags.json || !flags.quiet || written === undefined)
      printResult(flags, result, (paint) => fitReport(result, { ...flags, written }, paint));
  });
}

const LIST_EXAMPLES = `
Examples:
  weightsmith list types
  weightsmith list types my-model
  weightsmith list architectures --json`;

export function listCommand(): CommandUnknownOpts {
  const command = new Command('list')
    .description('show the types that can be written, or the architectures that convert')
    .addArgument(new Argument('<SUBJECT>', 'what to list').choices(['types', 'architectures'] as const))
    .argument('[SRC]', 'for types: a model, whose exact size in each is then given')
    .addHelpText('after', LIST_EXAMPLES);
  return withFlags(command, OUTPUT_FLAGS).action(async (subject, source, flags) => {
    const { list } = await import('../commands/list/index.js');
    if (subject === 'types') {
      const types = await runJob(flags, (hooks) => list(subject, { ...hooks, source }));
      return printResult(flags, types, (paint) => typesReport(types, paint));
    }
    if (source !== undefined) throw new WeightsmithError('usage', 'Only `list types` takes a model.');
    const listing = await list(subject);
    printResult(flags, listing, (paint) => architecturesReport(listing, paint));
  });
}
