// A worker thread that parses a large tokenizer for `verify` or `diff`.
import { serve } from '../../threads/serve.js';
import { type ExaminingTask, QUESTIONS } from './examine-tokenizer.js';

export default serve(({ question, ...input }: ExaminingTask): Promise<unknown> => QUESTIONS[question](input));
