import { Command, Option } from '@commander-js/extra-typings';
import { SOURCE_HELP, withClusterFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Examples:
  weightsmith cast my-model-mlx my-model-fp16 --repo-id me/my-model-fp16`;

const overflowFlag = new Option('--overflow <policy>', 'for values beyond the new type (default: error)').choices([
  'error',
  'clamp',
  'keep',
] as const);

export const castCommand = withClusterFlags(
  new Command('cast')
    .description('change one float type to another across a folder, keeping its files and packed weights')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a folder')
    .option('--from <type>', 'f32, f16 or bf16 (default: bf16)')
    .option('--to <type>', 'f32, f16 or bf16 (default: f16)')
    .addOption(overflowFlag)
    .option('--repo-id <id>', 'the repository that the result is meant for, for the manifest'),
)
  .addHelpText('after', EXAMPLES)
  .action(async (source, destination, flags, command) => {
    const { cast } = await import('../commands/cast/index.js');
    await writeOrSubmit(command, destination, (hooks) => cast(source, destination, { ...flags, ...hooks }));
  });
