import path from 'node:path';
import { writeSafetensors } from '../../examples/sample/safetensors.js';
import { folderWith } from './hub-server.js';
import { counting } from './maps.js';
import { floatTensor } from './models.js';
import { writeStateDictionary } from './torch.js';

/** `statistics` is `{ key: values }`. */
export function writeNormalizer(file, statistics, shape = [3]) {
  const tensors = Object.entries(statistics).map(([key, values]) => [key, floatTensor(key, shape, values)]);
  writeStateDictionary(file, Object.fromEntries(tensors));
}

export const ACTIONS = {
  'min.arm': [-1, 0, 2],
  'delta.arm': [2, 0, 0.5],
  'min.v1.5': [1, 1, 1],
  'delta.v1.5': [1, 2, 3],
};

/** A policy with Wall-OSS's kinds of names and files, and a vision MLP whose gate and up are apart. */
export function toyWallOss() {
  const folder = folderWith({
    'config.json': '{"model_type": "qwen2_5_vl"}',
    'README.md': '',
    'tokenizer.json': '{}',
    'preprocessor_config.json': '{}',
  });
  writeSafetensors(path.join(folder, 'model.safetensors'), [
    counting('action_preprocessor.normalizer_action.min.arm', [3]),
    counting('action_preprocessor.w1.weight', [4, 6]),
    counting('lm_head.weight', [5, 4]),
    counting('model.embed_tokens.weight', [5, 4]),
    counting('model.layers.0.moe.experts.1.gate_up_proj.weight', [6, 4]),
    counting('visual.blocks.0.mlp.up_proj.bias', [2], 2),
    counting('visual.blocks.0.mlp.gate_proj.bias', [2]),
    counting('visual.blocks.0.mlp.up_proj.weight', [2, 2], 4),
    counting('visual.blocks.0.mlp.gate_proj.weight', [2, 2]),
  ]);
  writeNormalizer(path.join(folder, 'normalizer_action.pth'), ACTIONS);
  writeNormalizer(path.join(folder, 'ar_normalizer_action.pth'), Object.fromEntries(Object.entries(ACTIONS).reverse()));
  writeNormalizer(path.join(folder, 'normalizer_propri.pth'), { 'min.arm': [4, 5, 6], 'delta.arm': [1, 1, 1] });
  return folder;
}
