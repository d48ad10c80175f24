// Experts in MXFP4 keep their codes on the way back to transformers, in the families for which it loads them so.
import type { Match } from '../../checkpoint/matching.js';
import type { Model } from '../../checkpoint/model.js';
import { byWrittenTensor, expertViews, translate } from '../../checkpoint/translate.js';
import { blocksAndScales } from '../../quant/mxfp4/part.js';
import { stackOf } from '../../tensor/rearrange.js';
import { repacks } from '../../tensor/repack.js';
import type { NamedView, View } from '../../tensor/view.js';

export const MXFP4_CONFIG = { quant_method: 'mxfp4' };

const hasBlocks = ({ rule }: Match): boolean => rule.hf.written.fused?.hasBlocks ?? false;
const isMxfp4 = (view: View): boolean => view.dtype === 'MXFP4' || repacks(view, 'MXFP4');

function blockTensors(matches: readonly [Match, ...Match[]]): NamedView[] {
  const [{ rule }] = matches;
  const [first = [], ...others] = matches.map(expertViews);
  const experts = first.map((view, expert) => blocksAndScales([view, ...others.map((views) => views[expert] as View)]));
  return (['blocks', 'scales'] as const).map((part) => ({
    name: `${rule.hf.written.names[0]}_${part}`,
    view: stackOf(experts.map((expert) => expert[part])),
    role: rule.role,
  }));
}

/** All of the model's tensors. Undefined unless all its experts can keep their codes, since the config speaks for all. */
export function withMxfp4Experts({ matches }: Model): NamedView[] | undefined {
  const experts = matches.filter(hasBlocks);
  if (experts.length === 0 || !experts.flatMap(expertViews).every(isMxfp4)) return undefined;
  const others = translate({ matches: matches.filter((match) => !hasBlocks(match)) }, 'hf');
  return [...others, ...byWrittenTensor(experts, ({ hf }) => hf.written).flatMap(blockTensors)];
}
