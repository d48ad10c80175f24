import { WeightsmithError } from '../../errors.js';
import type { Config } from '../../text/config.js';
import { notDecoded } from './subtensors.js';

type ModuleTest = (module: string) => boolean;

/** Matches from the start of a name, as Python's `re.match` does, but in linear time. */
export async function compileModulePattern(pattern: string, { location }: Config): Promise<ModuleTest> {
  const { RE2JS } = await import('re2js');
  try {
    const expression = RE2JS.compile(pattern);
    return (module) => expression.matcher(module).lookingAt();
  } catch {
    const shown = pattern.slice(0, 80);
    if (/\(\?<?[=!]|\\[1-9]/.test(pattern)) {
      throw notDecoded(`its config picks modules by ${shown}, and lookaround and backreferences are not read`);
    }
    throw new WeightsmithError('bad-config', `${location} has the pattern ${shown}, which is not valid. Mend it.`);
  }
}
