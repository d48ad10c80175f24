import { Argument, Command, type CommandUnknownOpts } from '@commander-js/extra-typings';
import { EDIT_METADATA_OPTIONS } from '../commands/meta/options.js';
import { WeightsmithError } from '../errors.js';
import type { MetadataChange } from '../formats/gguf/metadata-changes.js';
import { metadataReport } from '../report/inspection.js';
import { type OptionsOf, text } from '../run/options.js';
import {
  type OutputFlags,
  printResult,
  printWarning,
  printWritten,
  runJob,
  WRITING_FLAGS,
  withFlags,
} from './console.js';

const EXAMPLES = `
Examples:
  weightsmith meta model.gguf get
  weightsmith meta model.gguf get tokenizer.chat_template
  weightsmith meta model.gguf set general.name "My model" llama.context_length 4096
  weightsmith meta model.gguf set tokenizer.chat_template --from-file template.jinja
  weightsmith meta model.gguf delete tokenizer.chat_template`;

const FLAGS = {
  fromFile: text('--from-file <file>', 'take the value to set from a text file'),
  type: text(
    '--type <type>',
    "such as uint32, float32, bool, string or string[] (default: the key's own, or as GGUF defines it)",
  ),
  ...EDIT_METADATA_OPTIONS,
  ...WRITING_FLAGS,
};

/** The flags that each action has no use for. */
const IDLE_FLAGS = {
  get: { fromFile: '--from-file', type: '--type', output: '--output' },
  set: {},
  delete: { fromFile: '--from-file', type: '--type' },
} as const;

function warnOfIdleFlags(action: keyof typeof IDLE_FLAGS, flags: OutputFlags): void {
  for (const [key, flag] of Object.entries(IDLE_FLAGS[action])) {
    if (key in flags && !flags.quiet)
      printWarning({ code: 'unused-option', message: `${flag} does nothing for ${action}.` });
  }
}

function settings(words: readonly string[], { fromFile, type }: OptionsOf<typeof FLAGS>): MetadataChange[] {
  const [key] = words;
  if (key !== undefined && fromFile !== undefined && words.length === 1) return [{ set: key, fromFile, type }];
  if (key === undefined || fromFile !== undefined || words.length % 2 !== 0) {
    const found = 'set takes pairs of KEY and VALUE, or one KEY and --from-file FILE.';
    throw new WeightsmithError('usage', `${found} Put quotes around a value with spaces.`);
  }
  return words.flatMap((word, index) => (index % 2 === 0 ? [{ set: word, value: words[index + 1] ?? '', type }] : []));
}

function deletions(keys: readonly string[]): MetadataChange[] {
  if (keys.length === 0) throw new WeightsmithError('usage', 'delete takes one KEY or more.');
  return keys.map((key) => ({ delete: key }));
}

export function metaCommand(): CommandUnknownOpts {
  const command = new Command('meta')
    .description("get, set and delete a GGUF's metadata")
    .argument('<FILE.gguf>', 'a GGUF, or any part of a split one')
    .addArgument(new Argument('<action>', 'what to do').choices(['get', 'set', 'delete'] as const))
    .argument('[words...]', 'get [KEY...], set KEY VALUE..., or delete KEY...')
    .addHelpText('after', EXAMPLES);
  return withFlags(command, FLAGS).action(async (source, action, words, flags) => {
    warnOfIdleFlags(action, flags);
    if (action === 'get') {
      const { getMetadata } = await import('../commands/meta/read.js');
      const listing = await runJob(flags, (hooks) => getMetadata(source, words, hooks));
      printResult(flags, listing, (paint) => metadataReport(listing.entries, words.length === 1, paint));
      return;
    }
    const changes = action === 'set' ? settings(words, flags) : deletions(words);
    const { editMetadata } = await import('../commands/meta/edit.js');
    const result = await runJob(flags, (hooks) => editMetadata(source, changes, { ...flags, ...hooks }));
    printWritten(flags, result, flags.output ?? source);
  });
}
