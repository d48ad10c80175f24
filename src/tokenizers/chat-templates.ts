import { z } from 'zod';
import { arrayValue, type GgufMetadata, scalarValue } from '../containers/gguf/values.js';
import { TEMPLATE_FOLDER, type TokenizerFiles } from './files.js';
import { readJson, readText } from './validate.js';

export const chatTemplateSchema = z.union(
  [z.string(), z.array(z.object({ name: z.string(), template: z.string() })), z.record(z.string(), z.string())],
  'expected a template, or a list of names and templates',
);

type StatedTemplates = z.infer<typeof chatTemplateSchema> | null | undefined;
type NamedTemplate = readonly [name: string, template: string];

const DEFAULT_NAME = 'default';

function namedTemplates(stated: StatedTemplates): NamedTemplate[] {
  if (typeof stated === 'string') return [[DEFAULT_NAME, stated]];
  if (Array.isArray(stated)) return stated.map(({ name, template }) => [name, template]);
  return Object.entries(stated ?? {});
}

function jinjaTemplates(files: TokenizerFiles): NamedTemplate[] {
  const templates: NamedTemplate[] = [];
  for (const [name, file] of files) {
    if (name === 'chat_template.jinja') templates.push([DEFAULT_NAME, readText(file)]);
    else if (name.startsWith(TEMPLATE_FOLDER)) {
      templates.push([name.slice(`${TEMPLATE_FOLDER}/`.length, -'.jinja'.length), readText(file)]);
    }
  }
  return templates;
}

/** The .jinja files win, as in transformers. chat_template.json is a processor's, so it comes last. */
function chooseTemplates(files: TokenizerFiles, inConfig: StatedTemplates): NamedTemplate[] {
  const templates = [jinjaTemplates(files), namedTemplates(inConfig)].find((found) => found.length > 0);
  const processorFile = files.get('chat_template.json');
  if (templates || !processorFile) return templates ?? [];
  const processor = readJson(processorFile, z.object({ chat_template: chatTemplateSchema.nullish() }));
  return namedTemplates(processor.chat_template);
}

export function chatTemplateMetadata(files: TokenizerFiles, inConfig: StatedTemplates): GgufMetadata {
  const metadata: GgufMetadata = new Map();
  const otherNames = new Set<string>();
  for (const [statedName, template] of chooseTemplates(files, inConfig)) {
    const name = statedName.replace(/[^A-Za-z0-9]/gu, '_');
    if (name !== DEFAULT_NAME) otherNames.add(name);
    const key = name === DEFAULT_NAME ? 'tokenizer.chat_template' : `tokenizer.chat_template.${name}`;
    metadata.set(key, scalarValue('string', template));
  }
  if (otherNames.size > 0) metadata.set('tokenizer.chat_templates', arrayValue('string', [...otherNames]));
  return metadata;
}
