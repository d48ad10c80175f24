// The pages of a model and of a receipt.
import type { Inspection } from '../../commands/inspect/index.js';
import type { Recorded, RecordedReceipt, RecordedWeight } from '../../commands/inspect/recorded.js';
import type { OutputRecord } from '../../commands/verify/record.js';
import { summarize } from '../../run/summary.js';
import { formatParameters, groupDigits, listSome } from '../../text/phrases.js';
import { type Fact, inspectionFacts } from '../inspection.js';
import { sizePhrase } from '../sizes.js';
import { type PageContents, pageTensor, sizesOf } from './contents.js';
import type { PageTensor } from './data.js';

const ERROR_CAPTION =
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

export function inspectionPage(inspection: Inspection, { weights, record }: Recorded): PageContents {
  return {
    command: 'inspect',
    title: inspection.source,
    facts: [...inspectionFacts(inspection), ...(record ? runFacts(record) : [])],
    sizes: sizesOf(inspection),
    tensors: weights.map(recordedTensor),
    errorCaption: record && ERROR_CAPTION,
  };
}

export function receiptPage({ weights, record, hasModel }: RecordedReceipt): PageContents {
  const files = record.files.map(({ bytes = 0 }) => ({ bytes }));
  const summary = summarize(weights, files);
  const warnings = new Set(record.receipts.flatMap((receipt) => receipt.warnings.map(({ code }) => code)));
  const dropped = record.receipts.flatMap((receipt) => receipt.dropped.map(({ name }) => name));
  const mayBePacked = !hasModel && weights.some(({ dtype }) => CODE_TYPES.includes(dtype));
  const caveat: Fact = ['Counts', 'Of stored numbers. Beside its model, a receipt shows the weights packed in them.'];
  return {
    command: 'receipt',
    title: record.name,
    facts: [
      ...runFacts(record),
      ['Parameters', `${formatParameters(summary.parameters)} (${groupDigits(summary.parameters)})`],
      ['Size', sizePhrase(summary)],
      ['Dropped', listSome(dropped) || 'nothing'],
      ['Warnings', [...warnings].join(', ') || 'none'],
      ...(mayBePacked ? [caveat] : []),
    ],
    sizes: sizesOf(summary),
    tensors: weights.map(recordedTensor),
    errorCaption: ERROR_CAPTION,
  };
}
