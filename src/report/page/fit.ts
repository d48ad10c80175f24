import type { FitPoint, FitResult, FittedTensor } from '../../fit/result.js';
import { formatBytes, formatParameters, groupDigits } from '../../text/phrases.js';
import { sizePhrase } from '../sizes.js';
import { type PageContents, pageTensor, sizesOf } from './contents.js';
import type { CurvePoint, PageTensor } from './data.js';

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
      ['Parameters', `${formatParameters(parameters)} (${groupDigits(parameters)})`],
      ['Budget', budget.size === undefined ? `${budget.bpw} bits per weight` : formatBytes(budget.size)],
      ['Size', sizePhrase(result)],
      ['Cost', String(rounded(cost))],
      ['Warnings', [...new Set(warnings.map(({ code }) => code))].join(', ') || 'none'],
    ],
    curve: {
      errorTitle: 'Cost',
      caption:
        "The cost is the sum of each tensor's squared error times its sensitivity. It is an estimate, and lower is better. Zero is drawn on the lower edge.",
      points: curve.filter(isShown).map(curvePoint),
      presets: presets.filter(isShown).map((preset) => ({ ...curvePoint(preset), name: preset.name })),
      chosen: { ...curvePoint(result), name: 'this fit' },
    },
    sizes: sizesOf(result),
    tensors: tensors.map((tensor) => fittedTensor(tensor, cost)),
    errorCaption:
      'The root mean square error over that of the values, on sampled rows, weighted by any importance matrix. A cell shows its worst tensor.',
  };
}
