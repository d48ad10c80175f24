// Words a model's measured quality, for terminals, pages and model cards alike.
import type { Estimate, Quality } from './perplexity.js';

/** With as many decimals as give the value three digits. */
export function withError({ value, error }: Estimate): string {
  const decimals = value > 0 ? Math.min(6, Math.max(1, 2 - Math.floor(Math.log10(value)))) : 1;
  return `${Math.max(0, value).toFixed(decimals)} ± ${error.toFixed(decimals)}`;
}

export const QUALITY_TITLES = ['KL divergence', '99th percentile', 'Same top token', 'Perplexity'];

/** One for each of `QUALITY_TITLES`. */
export function qualityCells({ divergence, divergence99 = 0, sameTop, perplexity }: Partial<Quality>): string[] {
  if (!divergence || !sameTop || !perplexity) return QUALITY_TITLES.map(() => '');
  const agreement = withError({ value: 100 * sameTop.value, error: 100 * sameTop.error });
  return [withError(divergence), divergence99.toPrecision(3), `${agreement}%`, withError(perplexity)];
}
