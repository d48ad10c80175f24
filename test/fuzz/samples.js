// Small sound files for the mutations to start from.
import { ggufBytes, string, stringEntry, u32, u32Entry, u64 } from '../support/gguf.js';
import { floatTensor } from '../support/models.js';

const arrayEntry = (key, type, count, ...values) =>
  Buffer.concat([string(key), u32(9), u32(type), u64(count), ...values]);

export const GGUF = ggufBytes({
  entries: [
    stringEntry('general.architecture', 'llama'),
    u32Entry('general.alignment', 32),
    arrayEntry('words', 8, 2, string('x'), string('yz')),
    arrayEntry('nested', 9, 2, u32(4), u64(1), u32(7), u32(8), u64(1), string('x')),
  ],
  tensors: [floatTensor('a', [2, 4], Array(8).fill(1)), { name: 'b', shape: [1, 32], type: 8, data: Buffer.alloc(34) }],
});

export const SAFETENSORS_HEADER = {
  __metadata__: { format: 'pt' },
  empty: { dtype: 'BF16', shape: [0, 2], data_offsets: [0, 0] },
  a: { dtype: 'F32', shape: [], data_offsets: [0, 4] },
  b: { dtype: 'F16', shape: [2, 2], data_offsets: [4, 12] },
};
export const safetensorsBytes = (header) => Buffer.concat([u64(header.length), header, Buffer.alloc(12)]);

export const SHARD_INDEX = {
  metadata: { total_size: 12 },
  weight_map: { a: 'one.safetensors', b: './sub/two.safetensors' },
};

export const MANIFEST = {
  tensors: {
    a: { offset: 0, size: 8, shape: [2], dtype: 'U32' },
    b: { offset: 64, size: 12, shape: [2, 3], dtype: 'BF16' },
  },
  config: { hidden_size: 64 },
};
export const BLOB = Buffer.alloc(76);

export const CONFIG = { name: 'a "b" \\ NaN', sizes: [1, -2.5, 1e-6], nested: { none: null, on: true, empty: {} } };

export const RECIPE = '# mine\r\n^output\\.weight$ = q8_0\nblk\\.(0|1)\\.ffn_.*=Q4_K attn_v=f16\n';
export const RECIPE_WORDS = [
  ...'()[]{}|*+?^$\\=#. \n',
  '(?=',
  '\\1',
  '{1000}',
  '(a{99}){99}',
  'mlx-',
  'q4_k_m',
  '\\p{',
];
export const RECIPE_NAMES = ['output.weight', 'blk.0.ffn_up.weight', 'blk.1.attn_v.weight', 'blk.1.attn_output.weight'];

export const MAP_SHAPES = { 'e.0.w': [2, 4], 'e.1.w': [2, 4], both: [4, 4], old: [1] };
export const MAP = {
  version: 1,
  steps: [
    { drop: 'old' },
    { split: '(both)', to: ['$1.q', '$1.k'] },
    { concatenate: ['(.*)\\.q', '(.*)\\.k'], to: '$1.qk', axis: 1 },
    { stack: 'e\\.\\d+\\.(w)', to: 'experts.$1' },
    { rename: 'experts\\.(.*)', to: 'all.$1' },
    { prefix: 'model.' },
  ],
};
export const MAP_WORDS = [...'{}[]()"\':,#*\t\n', '&a ', '*a ', '!!binary ', '<<: ', '? ', '---\n', '$9', '{1000}'];
