// What the page of `--html` shows for a model, a receipt, a comparison, a fit and an evaluation.

import type { ComparedWeights, Comparison } from '../../commands/diff/index.js';
import { isMismatch, type WeightComparison } from '../../commands/diff/verdict.js';
import type { Evaluation } from '../../commands/eval/index.js';
import type { Inspection } from '../../commands/inspect/index.js';
import type { Recorded, RecordedReceipt, RecordedWeight } from '../../commands/inspect/recorded.js';
import type { Warning } from '../../errors.js';
import type { FitPoint, FitResult, FittedTensor } from '../../fit/result.js';
import type { OutputRecord } from '../../run/read-receipt.js';
import { type SizedTensor, summarize } from '../../run/summary.js';
import { valueCount } from '../../tensor/encoding.js';
import { formatBytes, groupDigits, listSome } from '../../text/phrases.js';
import { settingState, shownError, statusCounts, statusText } from '../diff.js';
import { type Fact, inspectionFacts, warningCodes } from '../inspection.js';
import { EVALUATION_TITLES, evaluationCaption, evaluationRows } from '../measured.js';
import { quantCells } from '../release.js';
import { parametersPhrase, sizePhrase } from '../tensors.js';
import { type PageContents, pageTensor, sizesOf } from './contents.js';
import type { CurvePoint, PageTable, PageTensor } from './data.js';

const RECEIPT_ERROR_CAPTION =
  'From the receipt: the root mean square error over that of the values, on a sample. A cell shows its worst tensor.';

/** The types in which MLX and bitsandbytes store codes. */
const CODE_TYPES = ['U32', 'U8'];

function recordedTensor(weight: RecordedWeight): PageTensor {
  const { relativeError, reason } = weight;
  if (relativeError === null) return { ...pageTensor(weight), isFault: true, note: 'its values are not finite' };
  return { ...pageTensor(weight), error: relativeError, note: reason };
}

function runFacts({ receipts }: OutputRecord): Fact[] {
  return receipts.slice(0, 1).flatMap(({ source, command, weightsmithVersion, createdAt }): Fact[] => [
    ['Source', source.origin],
    ['Written by', `weightsmith ${weightsmithVersion} ${command}, ${createdAt.slice(0, 10)}`],
  ]);
}

/** None if there are no warnings. */
function warningTables(warnings: readonly Warning[], title = 'Warnings'): PageTable[] {
  const columns = [
    { title: 'Code', kind: 'text' },
    { title: 'Message', kind: 'text' },
  ] as const;
  return warnings.length === 0 ? [] : [{ title, columns, rows: warnings.map(({ code, message }) => [code, message]) }];
}

/** The first column names each row, and the others are numbers. */
function figuresTable(title: string, named: string, titles: readonly string[], rows: PageTable['rows']): PageTable {
  const numbers = titles.map((each) => ({ title: each, kind: 'number' }) as const);
  return { title, columns: [{ title: named, kind: 'text' }, ...numbers], rows };
}

function quantTables({ quants }: Inspection): PageTable[] {
  if (!quants) return [];
  const { titles, rows } = quantCells(quants);
  return [figuresTable('The quants of this release', 'File', titles, rows)];
}

function jobTables({ files, receipts }: OutputRecord): PageTable[] {
  const options = Object.entries(receipts[0]?.options ?? {}).filter(([, value]) => value !== null);
  return [
    {
      title: 'Files',
      columns: [
        { title: 'File', kind: 'text' },
        { title: 'Bytes', kind: 'number' },
        { title: 'SHA-256', kind: 'code' },
      ],
      rows: files.map(({ name, bytes = 0, sha256 = '' }) => [name, groupDigits(bytes), sha256]),
    },
    {
      title: 'Options',
      columns: [
        { title: 'Option', kind: 'text' },
        { title: 'Value', kind: 'code' },
      ],
      rows: options.map(([name, value]) => [name, typeof value === 'string' ? value : JSON.stringify(value)]),
    },
  ];
}

export function inspectionPage(inspection: Inspection, { weights, record }: Recorded): PageContents {
  return {
    command: 'inspect',
    title: inspection.source,
    facts: [...inspectionFacts(inspection), ...(record ? runFacts(record) : [])],
    tables: [...quantTables(inspection), ...warningTables(inspection.warnings)],
    sizes: sizesOf(inspection),
    tensors: weights.map(recordedTensor),
    errorCaption: record && RECEIPT_ERROR_CAPTION,
  };
}

export function receiptPage({ weights, record, hasModel, warnings: now }: RecordedReceipt): PageContents {
  // As on the model's own page, the size is that of the files with weights.
  const files = record.files.filter(({ tensors }) => tensors.length > 0).map(({ bytes = 0 }) => ({ bytes }));
  const summary = summarize(weights, files);
  const warnings = record.receipts.flatMap((receipt) => receipt.warnings);
  const dropped = record.receipts.flatMap((receipt) => receipt.dropped.map(({ name }) => name));
  const mayBePacked = !hasModel && weights.some(({ dtype }) => CODE_TYPES.includes(dtype));
  const caveat: Fact = ['Counts', 'Of stored numbers. Beside its model, a receipt shows the weights packed in them.'];
  return {
    command: 'receipt',
    title: record.name,
    facts: [
      ...runFacts(record),
      ['Parameters', parametersPhrase(summary.parameters)],
      ['Size', sizePhrase(summary)],
      ['Dropped', listSome(dropped) || 'nothing'],
      ['Warnings', warningCodes([...now, ...warnings]) || 'none'],
      ...(mayBePacked ? [caveat] : []),
    ],
    tables: [...warningTables(now), ...warningTables(warnings, 'Warnings of the job'), ...jobTables(record)],
    sizes: sizesOf(summary),
    tensors: weights.map(recordedTensor),
    errorCaption: RECEIPT_ERROR_CAPTION,
  };
}

const MOST_KEYS = 8;

/** B may hold the weight within a stack, or in several pieces, so its size there follows from B's bits. */
function bytesInB(weight: SizedTensor, counterpart: SizedTensor | undefined): number | undefined {
  if (!counterpart) return undefined;
  return Math.round((counterpart.bytes / (valueCount(counterpart.shape) || 1)) * valueCount(weight.shape));
}

function comparedTensor(finding: WeightComparison, { inA, inB }: ComparedWeights): PageTensor {
  const { name, status, nameInB, dtypeA, dtypeB, cause, explanation, leftOut } = finding;
  const isOnlyInB = status === 'only-in-b';
  const weight = (isOnlyInB ? inB : inA).get(name) as SizedTensor;
  const counterpart = isOnlyInB ? weight : nameInB === undefined ? undefined : inB.get(nameInB);
  return {
    ...pageTensor(weight),
    type: [...new Set([dtypeA, dtypeB])].filter(Boolean).join(' → '),
    bytes: cause === 'shape' ? counterpart?.bytes : bytesInB(weight, counterpart),
    error: shownError(finding),
    note: [statusText(finding), cause, explanation, leftOut].filter(Boolean).join(': '),
    isFault: isMismatch(finding),
  };
}

function settingsFact(differences: Comparison['config']): string {
  const keys = (differences ?? []).filter(({ matters }) => matters).map(({ key }) => key);
  return settingState(differences) + (keys.length > 0 ? `: ${listSome(keys, MOST_KEYS)}` : '');
}

export function diffPage(compared: ComparedWeights): PageContents {
  const { differs, weights, config, tokenizer, warnings } = compared.comparison;
  return {
    command: 'diff',
    title: differs ? 'The models differ' : 'The models match',
    facts: [
      ['A', compared.labels[0]],
      ['B', compared.labels[1]],
      ['Weights', statusCounts(weights)],
      ['Config', settingsFact(config)],
      ['Tokenizer', settingsFact(tokenizer)],
      ['Warnings', warningCodes(warnings) || 'none'],
    ],
    tables: warningTables(warnings),
    sizes: [
      { title: 'Size by role in A', shares: summarize([...compared.inA.values()], []).roles },
      { title: 'Size by role in B', shares: summarize([...compared.inB.values()], []).roles },
    ],
    tensors: weights.map((finding) => comparedTensor(finding, compared)),
    bitsTitle: 'Bits per weight in B',
    errorCaption: 'The root mean square of B − A over that of A. A cell shows its worst tensor.',
  };
}

/** The long tail towards 16 bits would crowd the presets together. It is drawn only for a budget that nears it. */
const FEWEST_BITS_SHOWN = 9.1;
const SHOWN_BEYOND_FIT = 1.5;

const curvePoint = ({ bytes, cost }: FitPoint): CurvePoint => ({ bytes, error: cost });
const rounded = (value: number): number => Number(value.toPrecision(3));

function fittedTensor(tensor: FittedTensor, totalCost: number): PageTensor {
  const { error, cost, pinned } = tensor;
  const share = cost ? `${((100 * cost) / totalCost).toFixed(2)}% of the cost` : '';
  const note = [pinned ? 'pinned' : '', share].filter(Boolean).join(', ');
  // The root, as on every other page.
  return { ...pageTensor(tensor), error: error && Math.sqrt(error), note };
}

export function fitPage(result: FitResult): PageContents {
  const { source, to, budget, parameters, cost, curve, presets, tensors, warnings } = result;
  const mostBits = Math.max(FEWEST_BITS_SHOWN, SHOWN_BEYOND_FIT * result.bitsPerWeight);
  const isShown = ({ bitsPerWeight }: FitPoint): boolean => bitsPerWeight <= mostBits;
  return {
    command: 'fit',
    title: source,
    facts: [
      ['Format', to.toUpperCase()],
      ['Parameters', parametersPhrase(parameters)],
      ['Budget', budget.size === undefined ? `${budget.bpw} bits per weight` : formatBytes(budget.size)],
      ['Size', sizePhrase(result)],
      ['Cost', String(rounded(cost))],
      ['Warnings', warningCodes(warnings) || 'none'],
    ],
    curve: {
      errorTitle: 'Cost',
      caption:
        "The cost is the sum of each tensor's squared error times its sensitivity. It is an estimate, and lower is better. Zero is drawn on the lower edge.",
      marks: presets.filter(isShown).map((preset) => ({ ...curvePoint(preset), name: preset.name })),
      marksTitle: 'presets',
      best: { points: curve.filter(isShown).map(curvePoint), chosen: { ...curvePoint(result), name: 'this fit' } },
    },
    tables: warningTables(warnings),
    sizes: sizesOf(result),
    tensors: tensors.map((tensor) => fittedTensor(tensor, cost)),
    errorCaption:
      'The root mean square error over that of the values, on sampled rows, weighted by any importance matrix. A cell shows its worst tensor.',
  };
}

export function evaluationPage(evaluation: Evaluation): PageContents {
  const { reference, models, text, warnings } = evaluation;
  const figures = figuresTable('Quality', 'Model', EVALUATION_TITLES, evaluationRows(evaluation));
  return {
    command: 'eval',
    title: reference.name,
    facts: [
      ['Text', text],
      ['Warnings', warningCodes(warnings) || 'none'],
    ],
    tables: [{ ...figures, caption: evaluationCaption(evaluation) }, ...warningTables(warnings)],
    curve: {
      errorTitle: 'KL divergence',
      caption: 'Lower and further left is better. Zero is drawn on the lower edge.',
      marks: models.map(({ name, bytes, divergence }) => ({ name, bytes, error: divergence?.value ?? 0 })),
      marksTitle: 'models',
    },
    sizes: [],
    tensors: [],
  };
}
