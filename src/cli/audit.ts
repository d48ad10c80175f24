import { Command } from '@commander-js/extra-typings';
import { WeightsmithError } from '../errors.js';
import { auditReport } from '../report/audit.js';
import { printResult, runJob } from './console.js';
import { jsonFlag, quietFlag, SOURCE_HELP } from './flags.js';

const FAULT_EXIT = 1;

const EXAMPLES = `
Examples:
  weightsmith audit my-port --against my-model --note reviewer=ada --json > audit.json
  weightsmith audit model.pth --map port.yaml --against hf://owner/reference-model`;

function withNote(text: string, notes: Record<string, string> | undefined): Record<string, string> {
  const [, key, value = ''] = /^\s*([^=]*[^=\s])\s*=(.*)$/s.exec(text) ?? [];
  if (key === undefined) throw new WeightsmithError('usage', `--note takes KEY=VALUE, not "${text}".`);
  if (notes && Object.hasOwn(notes, key)) throw new WeightsmithError('usage', `--note ${key} is given twice.`);
  return { ...notes, [key]: value.trim() };
}

export const auditCommand = new Command('audit')
  .description("check from headers that a model's tensors map onto another's; exit 1 if they do not")
  .argument('<SRC>', SOURCE_HELP)
  .option('--against <target>', 'a model like SRC, or the JSON of an earlier audit (default: the mapped SRC itself)')
  .option('--map <file>', 'a YAML file of steps to apply to SRC first')
  .option('--note <key=value>', 'add a key to the JSON; may be repeated', withNote)
  .addOption(jsonFlag)
  .addOption(quietFlag)
  .addHelpText('after', EXAMPLES)
  .action(async (source, flags) => {
    const { audit } = await import('../commands/audit/index.js');
    const { against, map, note: notes } = flags;
    const result = await runJob(flags, (hooks) => audit(source, { against, map, notes, ...hooks }));
    printResult(flags, result, (paint) => auditReport(result, paint));
    if (result.fault_count > 0) process.exitCode = FAULT_EXIT;
  });
