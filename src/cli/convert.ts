import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { CONVERT_OPTIONS } from '../commands/convert/options.js';
import { CLUSTER_FLAGS, SOURCE_HELP, withFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Examples:
  weightsmith convert hf://HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --type q4_k_m
  weightsmith convert my-model my-model-mlx --type mlx-4bit
  weightsmith convert my-model my-model-nf4 --type bnb-nf4
  weightsmith convert my-model my-model-f16 --type f16 --max-shard-size 2GB`;

export function convertCommand(): CommandUnknownOpts {
  const command = new Command('convert')
    .description('convert, cast, quantize or reshard a model in one pass')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a .gguf file, a .safetensors file, or a folder')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...CONVERT_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, destination, flags) => {
    const { convert } = await import('../commands/convert/index.js');
    await writeOrSubmit(command, flags, destination, (hooks) => convert(source, destination, { ...flags, ...hooks }));
  });
}
