import { type GgufMetadata, metadataString } from '../../containers/gguf/values.js';
import { formatDocument } from '../../text/json-document.js';
import type { SpecialTokens } from './roles.js';

const TEMPLATE_KEY = 'tokenizer.chat_template';

/** One template, or a list of them by name. */
function chatTemplates(metadata: GgufMetadata): unknown {
  const templates = [...metadata.keys()]
    .filter((key) => key === TEMPLATE_KEY || key.startsWith(`${TEMPLATE_KEY}.`))
    .map((key) => ({ name: key.slice(TEMPLATE_KEY.length + 1) || 'default', template: metadataString(metadata, key) }))
    .filter(({ template }) => template !== undefined);
  return templates.some(({ name }) => name !== 'default') ? templates : templates[0]?.template;
}

export function tokenizerConfigText(metadata: GgufMetadata, { named, added, before, after }: SpecialTokens): string {
  const roles = ['bos', 'eos', 'unk', 'pad', 'sep', 'mask'] as const;
  const template = chatTemplates(metadata);
  const config = {
    // The one class that runs the steps of tokenizer.json as they are.
    tokenizer_class: 'PreTrainedTokenizerFast',
    ...Object.fromEntries(roles.map((role) => [`${role}_token`, named.get(role)?.text ?? null])),
    add_bos_token: before !== undefined,
    ...(after && { add_eos_token: true }),
    clean_up_tokenization_spaces: false,
    model_input_names: ['input_ids', 'attention_mask'],
    added_tokens_decoder: new Map(added.map(({ id, ...entry }) => [String(id), entry])),
    ...(template !== undefined && { chat_template: template }),
  };
  return `${formatDocument(config, { indent: 2 })}\n`;
}
