// The thread that converts a Hugging Face tokenizer.
import { serve } from '../threads/serve.js';
import { convertTokenizer, type TokenizerTask } from './convert.js';
import type { TokenizerFile } from './files.js';
import { flashTokenizer } from './flash-moe.js';

export type TokenizerWork =
  | ({ readonly kind: 'metadata' } & TokenizerTask)
  | { readonly kind: 'binary'; readonly file: TokenizerFile; readonly rows: number };

export default serve((task: TokenizerWork) =>
  task.kind === 'metadata' ? convertTokenizer(task) : flashTokenizer(task.file, task.rows),
);
