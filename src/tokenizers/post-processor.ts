import { z } from 'zod';

/** The special tokens that transformers puts around a text, and between two texts. */
export interface PostProcessing {
  readonly before: readonly string[];
  readonly after: readonly string[];
  readonly between: readonly string[];
}

const templateSchema = z.array(z.object({ SpecialToken: z.object({ id: z.string() }).optional() }));
const tokenAndIdSchema = z.tuple([z.string(), z.number()]);

export const postProcessorSchema = z.object({
  type: z.string(),
  single: templateSchema.optional(),
  pair: templateSchema.optional(),
  special_tokens: z.record(z.string(), z.object({ tokens: z.array(z.string()) })).optional(),
  cls: tokenAndIdSchema.optional(),
  sep: tokenAndIdSchema.optional(),
  get processors() {
    return z.array(postProcessorSchema).optional();
  },
});

type PostProcessor = z.infer<typeof postProcessorSchema>;

const NOTHING: PostProcessing = { before: [], after: [], between: [] };

/** A template's runs of special tokens: one before each text, and one after the last. */
function specialRuns(processor: PostProcessor, template: 'single' | 'pair'): string[][] {
  const runs: string[][] = [[]];
  for (const { SpecialToken: special } of processor[template] ?? []) {
    if (special) runs.at(-1)?.push(...(processor.special_tokens?.[special.id]?.tokens ?? [special.id]));
    else runs.push([]);
  }
  return runs;
}

function wrap(inner: PostProcessing, outer: PostProcessing): PostProcessing {
  return {
    before: [...outer.before, ...inner.before],
    after: [...inner.after, ...outer.after],
    between: [...inner.between, ...outer.between],
  };
}

export function readPostProcessing(processor: PostProcessor | null | undefined): PostProcessing {
  if (!processor) return NOTHING;
  if (processor.processors) return processor.processors.map(readPostProcessing).reduce(wrap, NOTHING);
  if (processor.cls && processor.sep) {
    const [separator] = processor.sep;
    const between = processor.type === 'RobertaProcessing' ? [separator, separator] : [separator];
    return { before: [processor.cls[0]], after: [separator], between };
  }
  const [before = [], after = []] = specialRuns(processor, 'single');
  const [, between = []] = specialRuns(processor, 'pair');
  return { before, after, between };
}
