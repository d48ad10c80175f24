import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { CAST_OPTIONS } from '../commands/cast/options.js';
import { CLUSTER_FLAGS, SOURCE_HELP, withFlags } from './flags.js';
import { writeOrSubmit } from './slurm.js';

const EXAMPLES = `
Examples:
  weightsmith cast my-model-mlx my-model-fp16 --repo-id me/my-model-fp16`;

export function castCommand(): CommandUnknownOpts {
  const command = new Command('cast')
    .description('change one float type to another across a folder, keeping its files and packed weights')
    .argument('<SRC>', SOURCE_HELP)
    .argument('<DST>', 'a folder')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...CAST_OPTIONS, ...CLUSTER_FLAGS }).action(async (source, destination, flags) => {
    const { cast } = await import('../commands/cast/index.js');
    await writeOrSubmit(command, flags, destination, (hooks) => cast(source, destination, { ...flags, ...hooks }));
  });
}
