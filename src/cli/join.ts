import { Command } from '@commander-js/extra-typings';
import { printWritten, runJob } from './console.js';
import { withWritingFlags } from './flags.js';

const EXAMPLES = `
Examples:
  weightsmith convert my-model out --type mlx-4bit --max-shard-size 2GB --part 1/2
  weightsmith convert my-model out --type mlx-4bit --max-shard-size 2GB --part 2/2
  weightsmith join out`;

export const joinCommand = withWritingFlags(
  new Command('join')
    .description("check a job's parts, and publish them as one output")
    .argument('<DST>', 'the destination that the parts were given'),
)
  .addHelpText('after', EXAMPLES)
  .action(async (destination, flags) => {
    const { join } = await import('../commands/join/index.js');
    printWritten(flags, await runJob(flags, (hooks) => join(destination, { ...flags, ...hooks })), destination);
  });
