import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { printWritten, runJob } from './console.js';
import { WRITING_FLAGS, withFlags } from './flags.js';

const EXAMPLES = `
Examples:
  weightsmith convert my-model out --type mlx-4bit --max-shard-size 2GB --part 1/2
  weightsmith convert my-model out --type mlx-4bit --max-shard-size 2GB --part 2/2
  weightsmith join out`;

export function joinCommand(): CommandUnknownOpts {
  const command = new Command('join')
    .description("check a job's parts, and publish them as one output")
    .argument('<DST>', 'the destination that the parts were given')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, WRITING_FLAGS).action(async (destination, flags) => {
    const { join } = await import('../commands/join/index.js');
    printWritten(flags, await runJob(flags, (hooks) => join(destination, { ...flags, ...hooks })), destination);
  });
}
