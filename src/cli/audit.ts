import { Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { AUDIT_OPTIONS } from '../commands/audit/options.js';
import { auditReport } from '../report/audit.js';
import { printResult, runJob } from './console.js';
import { OUTPUT_FLAGS, SOURCE_HELP, withFlags } from './flags.js';

const FAULT_EXIT = 1;

const EXAMPLES = `
Examples:
  weightsmith audit my-port --against my-model --note reviewer=ada --json > audit.json
  weightsmith audit model.pth --map port.yaml --against hf://owner/reference-model`;

export function auditCommand(): CommandUnknownOpts {
  const command = new Command('audit')
    .description("check from headers that a model's tensors map onto another's; exit 1 if they do not")
    .argument('<SRC>', SOURCE_HELP)
    .addHelpText('after', EXAMPLES);
  return withFlags(command, { ...AUDIT_OPTIONS, ...OUTPUT_FLAGS }).action(async (source, flags) => {
    const { audit } = await import('../commands/audit/index.js');
    const result = await runJob(flags, (hooks) => audit(source, { ...flags, ...hooks }));
    printResult(flags, result, (paint) => auditReport(result, paint));
    if (result.fault_count > 0) process.exitCode = FAULT_EXIT;
  });
}
