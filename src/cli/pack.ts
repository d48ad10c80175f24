import { Command } from '@commander-js/extra-typings';
import { SOURCE_HELP, wholeNumber, withClusterFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Examples:
  weightsmith pack hf://mlx-community/Qwen3.5-397B-A17B-4bit my-pack
  weightsmith pack my-qwen35-moe my-2bit-pack --type mlx-4bit --expert-bits 2`;

export const packCommand = withClusterFlags(
  new Command('pack')
    .description("write all that flash-moe's engine loads, for a Qwen3.5 mixture of experts")
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a folder')
    .option('--type <type>', 'mlx-4bit, to quantize a float model on the way')
    .option('--no-experts', 'leave the routed experts out')
    .option('--expert-bits <n>', '4 or 2 (default: 4)', wholeNumber('--expert-bits')),
)
  .addHelpText('after', EXAMPLES)
  .action(async (source, destination, flags, command) => {
    const { pack } = await import('../commands/pack/index.js');
    await writeOrSubmit(command, destination, (hooks) => pack(source, destination, { ...flags, ...hooks }));
  });
