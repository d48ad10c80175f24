import { serve } from '../../threads/serve.js';
import { rebuildTokenizer } from './rebuild.js';

export default serve(rebuildTokenizer);
