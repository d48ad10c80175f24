import type { SizedTensor, Summary } from '../../run/summary.js';
import { valueCount } from '../../tensor/encoding.js';
import { sortNaturally } from '../../text/order.js';
import type { PageData, PageTensor, Sizes } from './data.js';
import { bitsMap, errorMap } from './heat-maps.js';
import { placeTensors } from './places.js';

/** What a command has to show. */
export interface PageContents extends Omit<PageData, 'heatMaps' | 'tensors'> {
  readonly tensors: readonly PageTensor[];
  readonly bitsTitle?: string;
  /** Says what the errors measure. Without it there is no map of them. */
  readonly errorCaption?: string;
}

export function pageTensor({ name, dtype, shape, bytes }: SizedTensor): PageTensor {
  return { name, type: dtype, shape, parameters: valueCount(shape), bytes };
}

export function sizesOf({ roles, types }: Pick<Summary, 'roles' | 'types'>): Sizes[] {
  return [
    { title: 'Size by role', shares: roles },
    { title: 'Size by type', shares: types },
  ];
}

export function pageData({ bitsTitle = 'Bits per weight', errorCaption, ...contents }: PageContents): PageData {
  const tensors = placeTensors(sortNaturally(contents.tensors, ({ name }) => name));
  const errors = errorCaption === undefined ? [] : [errorMap(tensors, errorCaption)];
  return { ...contents, tensors, heatMaps: [bitsMap(tensors, bitsTitle), ...errors] };
}
