// A worker thread that lays conversations out by a model's chat template. The template is a stranger's program, which
// may never end, and a thread can be stopped.

import { Template } from '@huggingface/jinja';
import { serve } from '../threads/serve.js';
import { unlessItFails } from '../unless-it-fails.js';
import { type Conversation, contentOf, type Message } from './texts.js';

export interface ChatTask {
  readonly template: string;
  /** `bos_token` and `eos_token`. */
  readonly tokens: Readonly<Record<string, string>>;
  readonly conversations: readonly Conversation[];
}

/** For a template that knows no tools: their descriptions, calls and results become what is said. */
function withoutTools({ messages, tools }: Conversation): Conversation {
  const spoken = messages.map((message) => ({
    role: message.role === 'tool' ? 'user' : message.role,
    content: contentOf(message),
  }));
  const [first, ...others] = spoken as [Message, ...Message[]];
  const content = tools ? `${JSON.stringify(tools)}\n\n${first.content}` : first.content;
  return { messages: [{ ...first, content }, ...others] };
}

function withoutSystem({ messages }: Conversation): Conversation {
  const [first, second, ...others] = messages;
  if (first?.role !== 'system' || !second) return { messages };
  return { messages: [{ ...second, content: `${first.content}\n\n${second.content}` }, ...others] };
}

/** Gives each in the richest form that the template takes, or undefined if it takes none. */
export default serve(({ template, tokens, conversations }: ChatTask): (string | undefined)[] => {
  const parsed = unlessItFails(() => new Template(template));
  const render = ({ messages, tools }: Conversation): string | undefined =>
    unlessItFails(() => parsed?.render({ ...tokens, messages, ...(tools && { tools }), add_generation_prompt: false }));
  return conversations.map((conversation) => {
    const asItIs = template.includes('tool_calls') ? render(conversation) : undefined;
    const spoken = withoutTools(conversation);
    return asItIs || render(spoken) || render(withoutSystem(spoken));
  });
});
