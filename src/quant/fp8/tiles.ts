// How FP8 is written with one f32 scale for each square tile.

import { blockEncoding, byteLength, type Encoding, type Finishing } from '../../tensor/encoding.js';
import { selectScaled } from '../shared/scaled-blocks.js';

export const TILE = 128;
export const BLOCK_STEM = 'FP8_BLOCK';

/** A block is one row of tiles. */
function bandsOf(columns: number): Encoding {
  const [codeBytes, scaleBytes] = [TILE * columns, byteLength('F32', columns / TILE)];
  const blocks = { levels: 'E4M3', scales: 'FLOAT', group: columns } as const;
  return {
    ...blockEncoding(BLOCK_STEM, 'quantized', TILE * columns, codeBytes + scaleBytes),
    kernel: 'fp8_tiles',
    select: (kernels) => selectScaled(kernels, blocks, { floatType: 'F32', isMlx: false }),
    subtensors: [
      { suffix: 'weight', dtype: 'F8_E4M3', blockBytes: codeBytes },
      { suffix: 'weight_scale_inv', dtype: 'F32', blockBytes: scaleBytes },
    ],
  };
}

export const TILED: Finishing = {
  blocks: bandsOf,
  blockRows: TILE,
  subtensors: ([rows = 0, columns = 0]) => [
    { suffix: '', dtype: 'F8_E4M3', shape: [rows, columns] },
    { suffix: '_scale_inv', dtype: 'F32', shape: [rows / TILE, columns / TILE] },
  ],
  finish: () => [],
};
