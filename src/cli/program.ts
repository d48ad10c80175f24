// Reads the command line, runs the command, and turns a failure into a message and an exit code.
import { Command, CommanderError } from '@commander-js/extra-typings';
import { WeightsmithError } from '../errors.js';
import { describeBackEnd } from '../kernels/back-end.js';
import { jsonText, paintFor } from '../report/terminal.js';
import { plainText } from '../text/phrases.js';
import { addressSpaceError } from '../threads/address-space.js';
import { packageVersion } from '../version.js';
import { printLine } from './console.js';
import { evalCommand, imatrixCommand } from './measuring.js';
import { metaCommand } from './meta.js';
import { auditCommand, diffCommand, fitCommand, inspectCommand, listCommand, verifyCommand } from './reading.js';
import { castCommand, convertCommand, joinCommand, packCommand, quantizeCommand, releaseCommand } from './writing.js';

/** For a fault of our own. It is outside the documented codes, so that no script takes it for a result. */
const INTERNAL_ERROR_EXIT = 70;

const EXAMPLES = `
Examples:
  weightsmith inspect hf://openai-community/gpt2
  weightsmith convert hf://HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --type q4_k_m
  weightsmith list types
  weightsmith convert --help`;

const COMMANDS = [
  inspectCommand,
  convertCommand,
  quantizeCommand,
  releaseCommand,
  fitCommand,
  imatrixCommand,
  evalCommand,
  castCommand,
  packCommand,
  joinCommand,
  verifyCommand,
  auditCommand,
  diffCommand,
  metaCommand,
  listCommand,
];

function buildProgram(): Command {
  const program = new Command('weightsmith')
    .description('Inspect, convert and quantize model checkpoints in one streaming pass.')
    .version(packageVersion())
    .exitOverride()
    .configureOutput({ outputError: () => {} })
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .addHelpText('after', () => `${EXAMPLES}\n\nKernels in use: ${plainText(describeBackEnd())}`);
  for (const newCommand of COMMANDS) program.addCommand(newCommand().copyInheritedSettings(program));
  return program;
}

function usageError({ code, message }: CommanderError, program: Command): WeightsmithError {
  const cause = code === 'commander.help' ? 'name a command' : message.replace(/^error: /, '').replaceAll('\n', ' ');
  const command = program.commands.find((each) => each.name() === program.args[0]);
  const remedy = command
    ? `Usage: weightsmith ${command.name()} ${command.usage()}. \`weightsmith ${command.name()} --help\` has examples.`
    : '`weightsmith --help` lists the commands.';
  return new WeightsmithError('usage', `${cause.replace(/\.$/, '')}. ${remedy}`);
}

function printFailure(code: string, message: string): void {
  printLine(process.stderr, `${paintFor(process.stderr)('red', `error [${code}]`)}: ${plainText(message)}`);
  // Looked for here, since the failure may be that the command line could not be parsed.
  if (process.argv.includes('--json')) process.stdout.write(`${jsonText({ error: { code, message } })}\n`);
}

export async function main(): Promise<number> {
  const program = buildProgram();
  try {
    await program.parseAsync();
    return 0;
  } catch (caught) {
    if (caught instanceof CommanderError && caught.exitCode === 0) return 0;
    const error =
      caught instanceof CommanderError ? usageError(caught, program) : (addressSpaceError(caught) ?? caught);
    if (error instanceof WeightsmithError) {
      printFailure(error.code, error.message);
      return error.exitCode;
    }
    printFailure('internal', `This is a bug in weightsmith; please report it. ${String(error)}`);
    console.error(error);
    return INTERNAL_ERROR_EXIT;
  }
}
