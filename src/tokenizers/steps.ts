// The normalizers, pre-tokenizers and decoders that a tokenizer.json declares.
import { z } from 'zod';

export const stepSchema = z.object({
  type: z.string(),
  pattern: z.object({ Regex: z.string().optional(), String: z.string().optional() }).optional(),
  behavior: z.string().optional(),
  invert: z.boolean().optional(),
  content: z.string().optional(),
  prepend: z.string().optional(),
  replacement: z.string().optional(),
  prepend_scheme: z.string().optional(),
  split: z.boolean().optional(),
  add_prefix_space: z.boolean().optional(),
  trim_offsets: z.boolean().optional(),
  use_regex: z.boolean().optional(),
  individual_digits: z.boolean().optional(),
  get normalizers() {
    return z.array(stepSchema).optional();
  },
  get pretokenizers() {
    return z.array(stepSchema).optional();
  },
  get decoders() {
    return z.array(stepSchema).optional();
  },
});

export type Step = z.infer<typeof stepSchema>;

/** The steps in the order they run, with every Sequence opened. */
export function flatten(step: Step | null | undefined): Step[] {
  if (!step) return [];
  if (step.type !== 'Sequence') return [step];
  return (step.normalizers ?? step.pretokenizers ?? step.decoders ?? []).flatMap(flatten);
}
