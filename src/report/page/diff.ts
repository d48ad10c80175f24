import { isFault, type WeightComparison } from '../../commands/diff/findings.js';
import type { ComparedWeights, Comparison } from '../../commands/diff/index.js';
import { type SizedTensor, summarize } from '../../run/summary.js';
import { valueCount } from '../../tensor/encoding.js';
import { listSome } from '../../text/phrases.js';
import { settingState, statusCounts, statusText } from '../diff.js';
import { type PageContents, pageTensor } from './contents.js';
import type { PageTensor } from './data.js';

const MOST_KEYS = 8;

/** B may hold the weight as a part of a stack, or in several pieces, so its size there follows from B's bits. */
function bytesInB(weight: SizedTensor, counterpart: SizedTensor | undefined): number | undefined {
  if (!counterpart) return undefined;
  return Math.round((counterpart.bytes / (valueCount(counterpart.shape) || 1)) * valueCount(weight.shape));
}

function comparedTensor(finding: WeightComparison, { inA, inB }: ComparedWeights): PageTensor {
  const { name, status, nameInB, dtypeA, dtypeB, relativeError, cause, explanation, leftOut } = finding;
  const isOnlyInB = status === 'only-in-b';
  const weight = (isOnlyInB ? inB : inA).get(name) as SizedTensor;
  const counterpart = isOnlyInB ? weight : nameInB === undefined ? undefined : inB.get(nameInB);
  return {
    ...pageTensor(weight),
    type: [...new Set([dtypeA, dtypeB])].filter(Boolean).join(' → '),
    bytes: bytesInB(weight, counterpart),
    error: relativeError !== null && Number.isFinite(relativeError) ? relativeError : undefined,
    note: [statusText(finding), cause, explanation, leftOut].filter(Boolean).join(': '),
    isFault: isFault(finding),
  };
}

function settingsFact(differences: Comparison['config']): string {
  const keys = (differences ?? []).filter(({ matters }) => matters).map(({ key }) => key);
  return settingState(differences) + (keys.length > 0 ? `: ${listSome(keys, MOST_KEYS)}` : '');
}

export function diffPage(compared: ComparedWeights): PageContents {
  const { a, b, differs, weights, config, tokenizer, warnings } = compared.comparison;
  return {
    command: 'diff',
    title: differs ? 'The models differ' : 'The models match',
    facts: [
      ['A', a.origin],
      ['B', b.origin],
      ['Weights', statusCounts(weights)],
      ['Config', settingsFact(config)],
      ['Tokenizer', settingsFact(tokenizer)],
      ['Warnings', [...new Set(warnings.map(({ code }) => code))].join(', ') || 'none'],
    ],
    sizes: [
      { title: 'Size by role in A', shares: summarize([...compared.inA.values()], []).roles },
      { title: 'Size by role in B', shares: summarize([...compared.inB.values()], []).roles },
    ],
    tensors: weights.map((finding) => comparedTensor(finding, compared)),
    bitsTitle: 'Bits per weight in B',
    errorCaption: 'The root mean square of B − A over that of A. A cell shows its worst tensor.',
  };
}
