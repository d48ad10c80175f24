import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { PACK_OPTIONS } from '../commands/pack/options.js';
import { CLUSTER_FLAGS, SOURCE_HELP, withFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Examples:
  weightsmith pack hf://mlx-community/Qwen3.5-397B-A17B-4bit my-pack
  weightsmith pack my-qwen35-moe my-2bit-pack --type mlx-4bit --expert-bits 2`;

export function packCommand(): CommandUnknownOpts {
  const command = new Command('pack')
    .description("write all that flash-moe's engine loads, for a Qwen3.5 mixture of experts")
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a folder')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...PACK_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, destination, flags) => {
    const { pack } = await import('../commands/pack/index.js');
    await writeOrSubmit(command, flags, destination, (hooks) => pack(source, destination, { ...flags, ...hooks }));
  });
}
