// A flash-moe pack, which is read as the MLX model that it holds. `pack` writes one, by ./plan.ts.

import { BLOB_NAME, MANIFEST_NAME } from '../../containers/flat.js';
import type { Format } from '../shared/format.js';
import { openPack } from './open.js';

export const flashMoe: Format = {
  name: 'flash-moe',
  // Its blob has no header by which to tell it.
  detect: ({ sources }) => [MANIFEST_NAME, BLOB_NAME].includes(sources[0].name),
  open: openPack,
  examine: async () => (await import('./examine.js')).packExaminer,
};
