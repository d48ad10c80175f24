import path from 'node:path';
import type { Warning } from '../../errors.js';
import type { Destination } from '../../io/output/destination.js';

/** Suffixes of model files that are never written. */
const OTHER_FORMAT = /\.(pt|pth|bin|ckpt|onnx|npz|h5|ggml|tflite)$/i;

/** Warns where a destination is named like something other than what is written there. */
export function nameWarnings({ kind, location }: Destination): Warning[] {
  const name = path.basename(location);
  const warning = (message: string): Warning[] => [{ code: 'destination-name', message }];
  if (kind === 'folder' && OTHER_FORMAT.test(location)) {
    return warning(`${name} will be a folder of safetensors. For one file, end its name in .safetensors or .gguf.`);
  }
  if (kind === 'file' && OTHER_FORMAT.test(location)) return warning(`${name} will be a GGUF, whatever its suffix.`);
  if (kind === 'file' && /[\\/]$/.test(location)) {
    return warning(`${name} will be a GGUF file, not a folder. To have it in one, name ${name}/model.gguf.`);
  }
  return [];
}
