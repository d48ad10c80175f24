// The thread that converts a Hugging Face tokenizer.
import { serve } from '../threads/serve.js';
import { convertTokenizer, type TokenizerTask } from './convert.js';
import { type FlashTokenizerTask, flashTokenizer } from './flash-moe.js';

export type TokenizerWork =
  ({ readonly kind: 'metadata' } & TokenizerTask) | ({ readonly kind: 'binary' } & FlashTokenizerTask);

export default serve((task: TokenizerWork) =>
  task.kind === 'metadata' ? convertTokenizer(task) : flashTokenizer(task),
);
