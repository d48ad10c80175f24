import { withCheckpoint } from '../job.js';
import { type WriteResult, writePlan } from '../write.js';
import { type ConvertOptions, resolveTarget, settingsOf } from './options.js';
import { planGguf } from './to-gguf.js';
import { planSafetensors } from './to-safetensors.js';

/**
 * Converts, casts, quantizes or reshards a checkpoint in one streaming pass.
 *
 * @param source A file, a folder, an index file, an `https://` URL or `hf://owner/repo[@revision][/path]`.
 * @param destination A `.gguf` or `.safetensors` file, or a folder.
 */
export async function convert(source: string, destination: string, options: ConvertOptions = {}): Promise<WriteResult> {
  const settings = settingsOf(options);
  const target = resolveTarget(destination, settings);
  const request = {
    command: 'convert',
    options: { ...settings, to: target.to, type: target.preset?.name.toLowerCase() },
  };
  return withCheckpoint(source, options, async (checkpoint, warnings) => {
    const plan =
      target.to === 'gguf'
        ? await planGguf(checkpoint, target, options.signal)
        : await planSafetensors(checkpoint, target);
    return writePlan({ checkpoint, destination: target.destination, request, options, warnings }, plan);
  });
}
