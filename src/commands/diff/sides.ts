// The two sides of a comparison, each matched to its tensor map as far as that goes. What is amiss is then a difference.
import type { Checkpoint } from '../../checkpoint/checkpoint.js';
import type { Model } from '../../checkpoint/model.js';
import { WeightsmithError } from '../../errors.js';
import { examinerOf } from '../../formats/index.js';
import type { Comparable, Examiner } from '../../formats/shared/examine.js';
import { orFault } from '../../formats/shared/examine-findings.js';
import type { WarningLog } from '../../run/job.js';
import { Config } from '../../text/config.js';

/** One of the two checkpoints. */
export interface Compared extends Comparable {
  readonly checkpoint: Checkpoint;
  /** Absent without a tensor map. Its matches may be fewer than its rules. */
  readonly model: Model | undefined;
}

export function configOf({ checkpoint }: Compared): Config | undefined {
  return checkpoint.config instanceof Config ? checkpoint.config : undefined;
}

/** GGUF is the common form of a comparison, so a side that is one already is told from those that are put in it. */
export const isGguf = ({ checkpoint }: Compared): boolean => checkpoint.dialect === 'gguf';

export const areBothGguf = (a: Compared, b: Compared): boolean => isGguf(a) && isGguf(b);

/** Whether a GGUF is or lies between the two, which respells some settings and has no place for others. */
export function isThroughGguf(a: Compared, b: Compared): boolean {
  return a.isOfGguf !== b.isOfGguf || [a, b].some(isGguf);
}

/** Whether one version of transformers saved both, so that a key which only one has is no default spelled out. */
export function haveOneWriter(a: Compared, b: Compared): boolean {
  return configOf(a)?.get('transformers_version') === configOf(b)?.get('transformers_version');
}

function modelOf(checkpoint: Checkpoint, examiner: Examiner, warnings: WarningLog): Model | undefined {
  const model = orFault(() => examiner.partialModel(checkpoint));
  if (!(model instanceof WeightsmithError)) return model;
  warnings.add([
    { code: 'compared-by-name', message: `${model.message} Meanwhile, tensors are paired by name alone.` },
  ]);
  return undefined;
}

export async function openSide(checkpoint: Checkpoint, warnings: WarningLog): Promise<Compared> {
  const examiner = await examinerOf(checkpoint);
  const model = modelOf(checkpoint, examiner, warnings);
  return { checkpoint, model, ...(await examiner.comparable(checkpoint, model)) };
}
