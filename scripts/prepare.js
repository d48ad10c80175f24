// npm runs this on every install and pack of a clone, so it builds only if something has changed.
import { isBuilt } from './build-state.js';

if (!isBuilt()) await import('./build.js');
